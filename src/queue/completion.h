/* A completion, and the sink that an engine hands it to. A front end's CQ is such a sink. */
#pragma once

#include "queue/work_queue.h"

struct cqe {
	struct ibv_wc wc;  /* what the program gets; a frame has its flow tag in `imm_data` */
	uint32_t queue;	   /* the number of its work queue; 0 once it is withdrawn */
	uint32_t position; /* polling it frees the queue's entries up to here */
	uint32_t previous; /* where the queue's completion before this one is, or was */
	uint32_t answers;  /* of a receive: the QP's sends before this one were done when it came */
	bool solicited;	   /* it raises the event of a CQ that is armed for only such */
	bool of_tag;	   /* its buffer was a tag's, so `position` names no entry */
	/* A tagged message's fields share their place, since a larger entry is slower to clear. */
	union {
		uint32_t vlan_tag; /* of a received frame, or 0 */
		uint32_t tag_context;
	};
	union {
		nanos timestamp; /* set only in a CQ with a `clock` */
		uint64_t tag;
	};
};

/* Whether it is of a message with a tag that nothing matched. See queue/tag_list.h. */
static inline bool cqe_is_unexpected(const struct cqe *cqe)
{
	return !cqe->wc.status && cqe->wc.opcode == IBV_WC_TM_RECV &&
	       !(cqe->wc.wc_flags & (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID));
}

/* What became of a completion. */
enum cq_outcome {
	CQ_OVERRUN,
	CQ_PUSHED,
	/* Its event is held back, or is another's to raise. The caller sees to end_delay() within
	 * period(). */
	CQ_EVENT_DELAYED,
};

/* What a CQ holds, for `urnic stat` and `urnic why`. */
struct cq_contents {
	uint32_t polled; /* changes with each completion that the program takes */
	uint8_t arm;	 /* enum cq_arm */
	bool overrun;
	bool in_memory; /* the program may poll it without a call */
	bool rung; /* a sender has raised its event, which only the channel's descriptor knows of */
	/* cq_contents_add() keeps these. */
	uint32_t count, receives;
	struct ibv_wc notable; /* see struct cq_facts */
};

/* For each completion that waits, from the oldest on. */
static inline void cq_contents_add(struct cq_contents *contents, const struct ibv_wc *wc)
{
	enum ibv_wc_status so_far = contents->notable.status;

	if (!contents->count++ || (wc->status && !so_far) ||
	    (wc->status && wc->status != so_far && so_far == IBV_WC_WR_FLUSH_ERR))
		contents->notable = *wc;
	contents->receives += !wc->status && wc->opcode & IBV_WC_RECV;
}

struct completion_sink;

/* An engine calls these with its lane's lock held, and engines of several lanes may at once. */
struct completion_sink_ops {
	/* An error counts as solicited. */
	enum cq_outcome (*take)(struct completion_sink *sink, const struct cqe *cqe,
				struct wakeups *wakeups);
	/*
	 * Does as take() for the oldest `count` requests, which are SENDs and WRITEs that have
	 * succeeded, and moves the queue's tail past them. It may stop early. May be NULL.
	 */
	void (*take_sends)(struct completion_sink *sink, struct work_queue *sq, uint32_t count,
			   uint32_t qpn);
	/* Raises the event that moderation holds back, if there is one. */
	void (*end_delay)(struct completion_sink *sink, struct wakeups *wakeups);
	/* Takes back a queue's completions. Returns how many were of unexpected messages. */
	uint32_t (*withdraw)(struct completion_sink *sink, const struct work_queue *queue);
	nanos (*period)(const struct completion_sink *sink);
	uint32_t (*capacity)(const struct completion_sink *sink); /* for messages */
	/* `contents` is zeroed. Called without a lane's lock. Without it, the CQ shows as empty. */
	void (*describe)(struct completion_sink *sink, struct cq_contents *contents);
};

struct completion_sink {
	const struct completion_sink_ops *ops;
};

/* A front end may replace them while the engines run. */
static inline const struct completion_sink_ops *sink_ops(const struct completion_sink *sink)
{
	return load_acquire(&sink->ops);
}
