/* The state of an engine and of its QPs. The lane's lock owns all of it. */
#pragma once

#include "abi/alarm_layout.h"
#include "abi/owed_ack.h"
#include "abi/report.h"
#include "base/counters.h"
#include "base/timer.h"
#include "engine/congestion_control.h"
#include "engine/kinds.h"
#include "engine/schedule.h"
#include "link/link.h"
#include "memory/keys.h"
#include "queue/srq.h"
#include "wire/port.h"

/* A part of a QP with packets to send. It is idle, on the ready list, or waiting for a link. */
struct sender {
	struct list node;
	/* Returns false if the link was full. */
	bool (*run)(struct sender *sender);
};

/* What a requester knows of its way to the peer, on a link that loses packets. */
struct path {
	struct window window;
	uint32_t cut_until; /* one cut per round trip: no other before this PSN is acknowledged */
	uint32_t timed_psn; /* the packet whose round trip is being measured */
	nanos timed_at;	    /* when it left; 0 if there is none */
	nanos round_trip;   /* a moving average; 0 before the first measurement */
	bool unasked;	    /* the last packet that left did not ask for an ACK */
	bool has_lost;	    /* the path has shown loss, so early retries are worth it */
};

/* Keeps a QP to a rate. */
struct pacer {
	uint32_t kbps; /* the lower of the QP's rate limit and `static_kbps`; 0 for neither */
	uint32_t static_kbps; /* the path's static rate, which holds for READ responses too */
	uint32_t burst_bytes; /* what may leave at once after a pause */
	bool backlogged : 1;  /* a packet has had to wait, and the queue has not run dry since */
	bool paces_replies : 1;
	/* Its elements of engine/schedule.h. With either, `kbps` is at most the port's rate, and
	 * not 0. */
	uint32_t requests : SCHEDULE_INDEX_BITS, responses : SCHEDULE_INDEX_BITS;
	nanos free_at;	    /* when the next packet may leave */
	struct timer timer; /* wakes the senders then */
};

/* A requester's questions to a silent peer: see engine/inquiry.h. */
struct inquirer {
	bool used;	  /* there has been one since the last progress */
	bool open;	  /* the requester's timer waits for the answer */
	bool due;	  /* the question has yet to leave */
	bool was_busy;	  /* the peer was late with its answer, or a socket has overflowed */
	bool unreachable; /* it is no use asking again */
	uint8_t answer;	  /* enum inquiry_word */
	uint8_t round;
	uint8_t silent_periods;
	uint8_t excuses;
	uint16_t own_overflows; /* of this lane's sockets, at the first question */
	uint16_t overflows;	/* of both ends' sockets, at the last answer */
};

/* PSNs here do not wrap at 24 bits: done_psn <= psn <= sent_psn, and done_psn <= acked_psn. */
struct requester {
	struct sender sender;
	uint32_t next;	  /* the WQE to send from; a retry moves it back */
	uint32_t started; /* the first WQE that has not begun */
	uint32_t psn;	  /* the next to send */
	/* Each WQE's PSNs follow those of the one before it, so these stand for all. */
	uint32_t first_psn, end_psn; /* of the WQE at `next`; the second only while it is sent */
	uint32_t oldest_psn;	     /* the first of the WQE at sq.tail */
	uint32_t sent_psn;	     /* past the highest ever sent */
	uint32_t acked_psn;	     /* the responder has executed all before it */
	uint32_t done_psn;	     /* all before it are executed, and their responses are here */
	uint32_t small_from;	     /* the fast path has sent all WQEs from here to `started` */
	struct packet_template template; /* valid while the fast path is open */
	uint8_t awaited;		 /* READs and atomics in flight */
	uint8_t max_awaited; /* as the program asked, since the peer may not round up as we do */
	uint8_t retries, rnr_retries; /* used since the last progress */
	uint8_t probes;		      /* early retries since the last timeout or progress */
	uint8_t free_timeouts;	      /* put down to congestion since the last progress */
	bool recovering;	      /* has gone back, and seen no progress since */
	bool timed_out;		      /* since the last progress: early retries have not helped */
	bool rnr_waiting;	      /* `timer` counts the delay that an RNR NAK asked for */
	bool one_at_a_time; /* after an RNR NAK, later messages would only be thrown away */
	bool asked_again;   /* has had VERDICT_ASK_AGAIN since the last progress */
	bool draining;	    /* in SQD, with requests still in flight */
	bool in_flight;	    /* counted in engine.senders_in_flight */
	uint8_t error;	    /* the enum ibv_wc_status of the WQE at `failed`, or 0 */
	uint32_t failed;
	struct inquirer inquirer;
	uint64_t bytes;	    /* for `urnic stat` */
	struct timer timer; /* for the oldest request that is in flight */
	struct pacer pacer;

	/* A small message on shared memory touches nothing from here on. */
	struct path path;
	uint8_t pending_waits; /* since the last progress: see engine/pending.h */
	uint8_t failure; /* the oldest request's enum ibv_wc_status, while its completion waits */
	uint32_t repeats_from, repeats; /* the PSNs that it sends again, though none was lost */
	uint32_t by_value_until;	/* no WQE before this one goes by reference */
	uint32_t seen_recoveries;	/* engine.recoveries at the last timeout */
	uint64_t bytes_read, retransmissions, rnr_waits; /* for `urnic stat` */
};

/* A READ or an atomic that has been executed, but not yet answered. */
struct reply {
	uint64_t va; /* for an atomic, the original value */
	uint32_t rkey;
	uint32_t length;   /* still to send */
	uint32_t psn, msn; /* for its next packet */
	uint32_t sent;	   /* how many PSNs of it have left */
	bool atomic;
	bool repeated;	   /* it answers a duplicate request */
	bool by_reference; /* the requester allows that */
	bool zeros;	   /* it reads no region: see UCX_FENCE_RKEY */
};

/* An atomic must not run twice, so a duplicate is answered from this. */
struct saved_atomic {
	uint64_t value; /* the original */
	uint32_t psn;	/* of the request */
	bool used;	/* false until the entry is first filled */
};

/* What a responder needs for each READ or atomic that may be in flight. Each part is in a ring. */
struct resource {
	struct reply reply;
	struct saved_atomic saved;
};

/* A responder has at least so many, since flushes and atomic writes count against no depth. */
#define MIN_RESOURCES 16

struct responder {
	struct sender sender;
	uint64_t
		expected; /* a small packet's header while the fast path is open, and otherwise 0 */
	uint32_t psn;	  /* expected next */
	uint32_t msn;	  /* counts the messages that are executed */
	uint16_t message; /* IS_SEND or IS_WRITE within a message, else 0 */
	uint8_t epoch;	  /* the requester's */
	bool nak_sent;	  /* silent until the expected PSN comes */
	bool established; /* a request has come */
	/* A message was executed, and its ACK waits behind READs or a full link. Until the peer can
	 * complete it, the requester starts nothing: the next send may be the answer to it. */
	bool owes_answer;
	uint32_t message_end; /* the PSN after that message */
	bool ack_due;	      /* an ACK or NAK, which leaves after all replies */
	uint8_t ack_syndrome; /* which of them */
	uint32_t ack_psn;     /* and for which packet */

	uint32_t offset; /* into the current message */
	/* The current WRITE, as its first packet announced it. */
	uint32_t rkey, write_length;
	uint64_t va;
	const struct recv_wqe *recv; /* taken, not yet completed */

	uint8_t first_reply, reply_count; /* the replies that wait: see reply_at() */
	uint8_t next_saved;		  /* see saved_at() */
	uint64_t bytes, bytes_read;	  /* for `urnic stat` */
	nanos notified_at;		  /* of the last CNP */
	uint32_t flush_ticket;		  /* of the FLUSH that is pending: see key_flush() */
	uint32_t matched_psn; /* plus 1, of a tagged message that has its buffer but is pending */
	uint32_t doubted_psn; /* with `has_doubted`, of the last repeated READ that has failed */
	bool has_doubted;
};

/* A QP's side of engine/late_acks.h. */
struct late_ack {
	bool owed;	    /* an ACK is in its `place`; while `timer` goes, it is held back */
	bool urgent;	    /* the peer has asked for it */
	bool answered;	    /* the program has answered the last message at once */
	bool peer_pairs;    /* the peer takes an ACK behind an answer, and acknowledges unasked */
	bool arrives_whole; /* the peer is a urnic, and two of its packets have come together */
	bool was_split;	    /* two others have not */
	uint8_t place;	    /* in the engine's `owed` */
	uint8_t probes;	    /* the ACKs that have gone twice */
	uint8_t misses;	    /* counts the answers that did not come in time */
	uint16_t skips;	    /* so many ACKs are not held, after such a miss */
	nanos message_at;   /* when the last message came, unless a request has left since */
	struct timer timer;
};

/* An engine's side of it. */
struct owed_acks {
	struct owed_ack *places; /* the owner's; may be NULL */
	bool allowed;		 /* set by the owner, only while there are places */
	uint16_t serial;
	uint32_t used, sent; /* a bit for each place; the second for those that the links have */
};

/* What the completion of a message tells the owner of a tag matching SRQ. */
struct tagged_message {
	uint64_t tag;
	uint32_t context; /* the sender's own word */
	uint8_t opcode;	  /* enum ibv_wc_opcode */
	uint8_t flags;	  /* enum ibv_wc_flags */
	bool in_buffer;	  /* resp.recv is the buffer of its tag */
	uint32_t began;	  /* of an unexpected one: see tag_list_count() */
};

/* Ends a CQ's moderation period: see engine/moderation.h. */
struct event_delay {
	struct timer timer;
	struct engine *engine;
	struct completion_sink *cq; /* NULL unless the timer is going */
};

/* What only a report needs of a QP's life since its last reset. See engine/facts.h. */
struct qp_history {
	uint32_t first_sq_psn, first_rq_psn;
	struct request_facts failed; /* the request that has made it fail */
	uint8_t failure;	     /* its enum ibv_wc_status, or 0 */
	uint32_t shown;		     /* the oldest request of the last report */
	nanos shown_at;		     /* when a report first had that, or 0 */
};

/* The fields up to `req` are those that every message uses, and fill two cache lines. */
struct qp {
	struct engine *engine;
	struct accessor who; /* its PD and its number */
	uint8_t kind;	     /* enum qp_kind */
	uint8_t state;	     /* enum ibv_qp_state; read without the lock only as a hint */
	uint8_t epoch;	   /* changes at each RESET, so that old packets in a ring are told apart */
	uint8_t mtu_shift; /* the path MTU's logarithm */
	uint8_t delivery;  /* its link's enum delivery */
	bool fast_path_open;   /* see engine/fast_path.h */
	bool has_referred;     /* a payload has gone or come by reference */
	bool ended_by_program; /* it asked for ERR, so flushes and late packets are no surprise */
	/* Copies of attr.timeout and attr.qp_access_flags, which lie in another line. */
	uint8_t timeout;
	uint8_t recv_flags; /* the wc_flags that each of a connected QP's receives has */
	bool gated;	    /* see engine/gate/gate.h */
	uint8_t recv_alarm; /* that of its receive CQ, or WAKE_THREAD: see base/alarm.h */
	uint16_t rights;
	uint16_t path_sum; /* route_path_sum() of its route */
	uint32_t dest_qp;
	uint32_t srq_position; /* just past the entry that it has last taken from `srq` */
	uint8_t send_wakes;    /* whom a signalled send's completion concerns */
	uint8_t pkey_index;
	uint8_t migration; /* enum ibv_mig_state: see engine/migration.h */
	struct link *link; /* of a connected QP */
	struct completion_sink *send_cq;
	struct work_queue sq;
	struct requester req;
	struct responder resp;
	struct completion_sink *recv_cq;
	struct srq *srq; /* NULL if it receives from `rq` */
	struct work_queue rq;

	struct route route;	 /* to the peer of a connected QP */
	struct ibv_qp_attr attr; /* as the program set them; qp_query() adds what changes */
	/* Tells the program of an asynchronous event. */
	void (*raise)(struct qp *qp, enum ibv_event_type event);
	struct late_ack late;
	struct timer pending_timer;   /* see engine/pending.h */
	struct event_delay delays[2]; /* for its receive CQ, and for its send CQ */
	uint32_t traced;	      /* the first WQE whose post --trace has not recorded */
	bool owes_last_wqe;	      /* that event follows the flush, which waits */
	bool strips_vlan;	      /* frames arrive without their tag */
	bool checks_ip;		      /* it verifies the checksums of the IP packets in datagrams */

	/* What only some QPs need lies in their owner's memory. */
	uint32_t resource_count;    /* a power of two, or 0: see qp_give_resources() */
	struct resource *resources; /* of a reliable responder */
	struct recv_wqe *srq_copy;  /* with an SRQ: holds the entry that was taken from it */
	struct gate *gate;	    /* if it is `gated` */
	union {
		struct tagged_message
			*tagged;       /* with a tag matching SRQ: the one that is arriving */
		const struct rss *rss; /* of an RSS QP: see engine/steering.h */
		struct dc_initiator *initiator; /* these two are zeroed: see engine/dc_state.h */
		struct dc_target *target;
	};
	struct qp_history history;
	struct route alternate; /* for path migration */
};

struct engine {
	struct port_state port;		/* set by the owner */
	struct link *links[LINK_KINDS]; /* see engine_set_link() */
	struct link *references;	/* the link that carries payloads by reference, if any */
	struct counters *counters;
	uint64_t *promises;	 /* the owner's, once a QP has an alarm: see abi/alarm_layout.h */
	struct wakeups *wakeups; /* the owner's; only handed to whoever is told of an event */
	struct list ready;	 /* of struct sender */
	struct timers timers;
	struct owed_acks owed;
	/* Set by the owner: on every call if a link loses packets or a QP is paced. */
	nanos now;
	uint64_t random;	    /* spreads the retry timers */
	uint32_t recoveries;	    /* counts the times that a QP made progress after a timeout */
	uint32_t paced_qps;	    /* how many QPs have a rate */
	uint32_t senders_in_flight; /* how many share the congestion window now */
	uint32_t one_sided;	    /* counts the requests executed without a completion */
	uint32_t lane_id;	    /* the top bits of its QP numbers */
	struct list rules;	    /* of struct steering_rule */
	struct list attachments;    /* of struct attachment */
	const struct congestion_control *congestion;
	struct gates *gates;	/* the owner's; NULL until a QP needs a gate */
	struct xrc_engine *xrc; /* the owner's; NULL until it has an XRC domain */
	/* Whether the lane of `dest_qp` can be asked why it is silent. May be NULL. */
	bool (*may_inquire)(const struct qp *qp, uint32_t dest_qp);
	/* How many packets its sockets had no room for. Only in a lab, where inquiries come by
	 * them. */
	uint32_t (*count_overflows)(const struct engine *engine);
	uint16_t last_poster;		   /* the index of the QP that was posted to last */
	struct qp *qps[QPS_PER_LANE];	   /* by the low bits */
	uint16_t successors[QPS_PER_LANE]; /* see engine_next_poster() */
};

static inline uint32_t qp_number(const struct qp *qp)
{
	return qp->who.qpn;
}

/* NULL unless the number is that of a QP of this engine. */
static inline struct qp *engine_find_qp(const struct engine *engine, uint32_t qpn)
{
	return qpn_lane_id(qpn) == engine->lane_id ? engine->qps[qpn_index(qpn)] : NULL;
}

static inline uint16_t qp_pkey(const struct qp *qp)
{
	const uint16_t *pkeys = qp->engine->port.pkeys;

	return unlikely(pkeys) ? load_relaxed(&pkeys[qp->pkey_index]) : DEFAULT_PKEY;
}

static inline bool qp_is_reliable(const struct qp *qp)
{
	return kind_is_reliable(qp->kind);
}

static inline bool qp_has_frames(const struct qp *qp)
{
	return kind_has_frames(qp->kind);
}

/* The enum service that its opcodes begin with. */
static inline uint8_t qp_service(const struct qp *qp)
{
	return qp_kinds[qp->kind].service;
}

static inline bool qp_matches_tags(const struct qp *qp)
{
	return unlikely(qp->srq && qp->srq->tags);
}

/* The send WQE at a position. */
static inline const struct send_wqe *qp_wqe(const struct qp *qp, uint32_t position)
{
	return wq_at(&qp->sq, position);
}

/* The send queue is not empty. */
static inline struct request_facts qp_oldest_request(const struct qp *qp)
{
	const struct send_wqe *wqe = qp_wqe(qp, qp->sq.tail);

	return (struct request_facts){ .wr_id = wqe->wr_id,
				       .length = wqe->length,
				       .psn = qp->req.done_psn & PSN_MASK,
				       .op = wqe->op };
}

/* Fetches the lines that a small message uses at its sender. */
static inline void qp_prefetch_requester(const struct qp *qp)
{
	prefetch_range(qp, offsetof(struct qp, req.pacer.timer));
}

/* 0 is the oldest reply that waits. */
static inline struct reply *reply_at(const struct qp *qp, uint32_t place)
{
	return &qp->resources[(qp->resp.first_reply + place) & (qp->resource_count - 1)].reply;
}

/* 1 is the newest result, and 0 the place for the next. */
static inline struct saved_atomic *saved_at(const struct qp *qp, uint32_t age)
{
	return &qp->resources[(qp->resp.next_saved - age) & (qp->resource_count - 1)].saved;
}

static inline bool qp_receives(const struct qp *qp)
{
	return qp->state >= IBV_QPS_RTR && qp->state < IBV_QPS_ERR;
}

static inline uint32_t qp_mtu(const struct qp *qp)
{
	return 1U << qp->mtu_shift;
}

/* How many PSNs a payload takes. */
static inline uint32_t qp_packets(const struct qp *qp, uint32_t length)
{
	return length ? ((length - 1) >> qp->mtu_shift) + 1 : 1;
}

/* How many a whole request takes. */
static inline uint32_t wqe_packets(const struct qp *qp, const struct send_wqe *wqe)
{
	if (likely(wqe->op < WQE_BIND && !wqe->status))
		return qp_packets(qp, wqe->length);
	if (wqe->status || wqe_is_local(wqe))
		return 0;
	/* A link cuts a frame by itself. */
	return qp->kind == QP_UD && wqe->length ? (wqe->length - 1) / wqe->datagram.mss + 1 : 1;
}

/* The error that the request at `position` is to complete with, or 0. */
static inline enum ibv_wc_status wqe_error(const struct qp *qp, uint32_t position)
{
	if (unlikely(qp->req.error) && qp->req.failed == position)
		return qp->req.error;
	return qp_wqe(qp, position)->status;
}

/* Nothing is in flight, and the next request will begin with this PSN. */
static inline void requester_set_psn(struct requester *req, uint32_t psn)
{
	req->psn = req->first_psn = req->oldest_psn = psn;
	req->sent_psn = req->acked_psn = req->done_psn = psn;
}

/* Senders can no longer count on a completion. fast_path_promise() says otherwise. */
static inline void qp_withdraw_promise(struct qp *qp)
{
	if (unlikely(qp->recv_alarm))
		store_release(&qp->engine->promises[promise_place(qp_number(qp))],
			      promise_of(qp_number(qp), qp->recv_alarm));
}

/* For whatever could stand in their way: see engine/fast_path.h. */
static inline void qp_close_fast_paths(struct qp *qp)
{
	qp->fast_path_open = false;
	qp->resp.expected = 0;
	qp_withdraw_promise(qp);
}

static inline void qp_use_link(struct qp *qp, struct link *link)
{
	qp->link = link;
	qp->delivery = link->caps->delivery;
	qp_close_fast_paths(qp);
}

/* Gives the sender a turn in the next engine_transmit(), unless it waits for one or for a link. */
static inline void sender_wake(struct engine *engine, struct sender *sender)
{
	if (!list_linked(&sender->node))
		list_append(&engine->ready, &sender->node);
}

static inline void engine_count_received(struct engine *engine, const struct packet *packet)
{
	count(engine->counters, COUNT_RCV_PACKETS);
	count_by(engine->counters, COUNT_RCV_BYTES,
		 opcodes[packet->opcode].header_size + packet->length);
}
