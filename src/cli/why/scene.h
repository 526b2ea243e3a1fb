/*
 * Two looks at all hosts, some time apart. A healthy job waits all the time, for a moment, so only
 * what is the same in both counts.
 */
#pragma once
#include "cli/survey.h"

/* What a process's own threads do, from the most telling to the least. */
enum doing {
	DOING_STOPPED, /* by a signal or a debugger */
	DOING_SILENT,  /* it is not stopped, and yet has not answered */
	DOING_UNKNOWN, /* it has come, or fallen silent, since the first look */
	DOING_POLLS,
	DOING_AWAITS, /* sleeps until a CQ has an event */
	DOING_SPINS,  /* runs, and has a CQ whose polls cannot be seen */
	DOING_RUNS,   /* without polling */
	DOING_SLEEPS, /* for something else */
	DOINGS,
};

/* A process. */
struct actor {
	const struct surveyed_host *host;
	const struct process_entry *now, *then; /* `then` may be NULL */
	enum doing doing;
	bool still;   /* none of its QPs has moved between the looks */
	bool starved; /* a thread was ready to run, and yet it had next to no time on a core */
	bool listens; /* on an rdma_cm id */
};

/* A QP. `then` may be NULL. */
struct end {
	const struct actor *actor;
	const struct qp_facts *now, *then;
};

/* Whether `route` and `dest_qp` name a peer. On DC that is the one of the request at stake. */
static inline bool has_peer(const struct qp_facts *qp)
{
	return qp->connected ||
	       (qp->service == SERVICE_DC && qp->dest_qp && (qp->has_oldest || qp->failure));
}

/* An rdma_cm id whose connection is not yet accepted, at both looks. */
struct call {
	const struct actor *actor;
	const struct object_facts *id;
};

struct scene {
	const struct survey *survey; /* the later look */
	nanos span;		     /* the least time between the two */
	int8_t *tcp_servers;	     /* for each actor, 1 or -1 once we have looked */
	uint32_t actor_count, end_count, call_count;
	struct actor *actors;
	struct end *ends;		/* in the order of their numbers */
	struct end *by_peer;		/* the same, in that of their peers' */
	struct call *calls;		/* by host, and then by handle */
	const struct actor **lanes;	/* who has each lane id of each host */
	struct process_facts **formers; /* likewise, who had it last, as far as we have asked */
};

/* Both surveys must outlast it. */
void scene_build(struct scene *scene, const struct survey *then, const struct survey *now,
		 nanos span);
void scene_free(struct scene *scene);

/* Zeroed memory. Without any, the command ends after a line on stderr. */
void *scene_allocate(size_t count, size_t size);

#define for_each_actor(actor, scene)                      \
	for (const struct actor *actor = (scene)->actors; \
	     actor < (scene)->actors + (scene)->actor_count; actor++)

/* The host that has a route's destination; NULL if that is beyond what we see, or is nobody's. */
const struct surveyed_host *scene_host_at(const struct scene *scene,
					  const struct surveyed_host *from,
					  const struct route *route);

/* Each takes NULL for the host, and returns NULL if there is none. */
const struct end *scene_find_qp(const struct scene *scene, const struct surveyed_host *host,
				uint32_t qpn);
/* The process whose lane the number is in, which the agent knows of a stopped one too. */
const struct actor *scene_find_owner(const struct scene *scene, const struct surveyed_host *host,
				     uint32_t qpn);

/* For a number that has no owner: the process that had it, or NULL. Asks the agent. */
const struct process_facts *scene_find_former(const struct scene *scene,
					      const struct surveyed_host *host, uint32_t qpn);

/* The QP that this one is connected to, or NULL. */
const struct end *scene_find_peer(const struct scene *scene, const struct end *end);

/* Another QP that is connected to this one, or to its number from the number that it expects. */
const struct end *scene_find_suitor(const struct scene *scene, const struct end *end);

/* If nothing was polled from the CQ although it held completions, what it was like; else NULL. */
const struct cq_facts *scene_left_since(const struct actor *actor, const struct cq_facts *cq);

/* Whether it listens on an rdma_cm id; or on TCP and has no rank, since most ranks do that too. */
bool scene_is_server(const struct scene *scene, const struct actor *actor);
