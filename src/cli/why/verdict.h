/* The reasons that `urnic why` has found. */
#pragma once
#include "cli/why/scene.h"

/*
 * X(constant, name, follows), with the likeliest root first. A cause that `follows` is the
 * culprit's failure to do something, which may only be because it is stuck itself.
 */
/* clang-format off */
#define FOR_EACH_CAUSE(X) \
	X(STOPPED, "stopped", false) \
	X(SILENT, "silent", false) \
	X(UNPLUGGED, "unplugged", false) \
	X(CUT_OFF, "cut-off", false) \
	X(HELD, "held", false) \
	X(GPU, "gpu", false) \
	X(GONE, "gone", false) \
	X(QP_NUMBER, "qp-number", false) \
	X(GID, "gid", false) \
	X(PKEY, "pkey", false) \
	X(MTU, "mtu", false) \
	X(PSN, "psn", false) \
	X(NOT_ARMED, "not-armed", false) \
	X(ARMED_LATE, "armed-late", false) \
	X(NOT_SOLICITED, "not-solicited", false) \
	X(UNREAD_EVENT, "unread-event", false) \
	X(NOT_RUNG, "not-rung", false) \
	X(UNSIGNALLED, "unsignalled", false) \
	X(UNACKNOWLEDGED, "unacknowledged", false) \
	X(CYCLE, "cycle", false) \
	X(STATE, "state", true) \
	X(NOT_ACCEPTED, "not-accepted", true) \
	X(NO_RECEIVE, "no-receive", true) \
	X(ERROR_COMPLETION, "error-completion", false) \
	X(REFUSED, "refused", false) \
	X(ASYNC_EVENT, "async-event", false) \
	X(CM_EVENT, "cm-event", false) \
	X(FLUSHED, "flushed", false) \
	X(FAILED, "failed", false) \
	X(NO_ANSWER, "no-answer", false)

enum cause {
#define X(constant, name, follows) CAUSE_##constant,
	FOR_EACH_CAUSE(X)
#undef X
};
/* clang-format on */

/* As much as is known of one side. Zeroed, it is nobody. */
struct party {
	const struct surveyed_host *host;
	const struct actor *actor;
	const struct process_facts *former; /* in place of `actor`, for one that has ended */
	const struct in6_addr *address;	    /* of one that is known only by that */
	uint32_t qpn;			    /* or 0 */
	const struct cq_facts *cq;
};

/* One cause, between two processes. */
struct reason {
	enum cause cause;
	struct party culprit, peer;
	const struct actor *waiter; /* who is kept waiting; may be NULL */
	bool urgent;		    /* a request is at stake, and not only a wait for a message */
	char *text;		    /* whole sentences, about the first of them */
	uint32_t count;		    /* how many QPs, CQs or connections are alike */

	/* Set by chains_follow(). */
	uint32_t depth;	 /* how many waits lie between it and its root */
	uint32_t blames; /* how many urgent ones have its cause and its culprit */
	uint32_t chain_length;
	const struct actor *
		*chain; /* of a root: each waits for the next, in a cycle the last too */
};

struct verdict {
	const struct scene *scene;
	uint32_t count, room;
	struct reason *reasons;
	uint32_t *buckets; /* a hash table of places in `reasons`, plus 1, until they are sorted */
};

const char *cause_name(enum cause cause);
bool cause_follows(enum cause cause);

static inline struct party party_of(const struct actor *actor)
{
	return (struct party){ .host = actor->host, .actor = actor };
}

/* Nobody for NULL. */
static inline struct party party_at(const struct end *end)
{
	return end ? (struct party){ .host = end->actor->host,
				     .actor = end->actor,
				     .qpn = end->now->qpn }
		   : (struct party){ 0 };
}

static inline bool blame_alike(const struct reason *one, const struct reason *other)
{
	return one->cause == other->cause && one->culprit.host == other->culprit.host &&
	       one->culprit.actor == other->culprit.actor;
}

/* Adds the reason, or counts it with one that is alike. Returns where that is, until the next. */
struct reason *verdict_add(struct verdict *verdict, struct reason reason, const char *format, ...)
	PRINTF(3);

void verdict_free(struct verdict *verdict);
