/* The state of an engine and of its QPs. The lane's lock owns all of it. */
#pragma once

#include "base/counters.h"
#include "base/timer.h"
#include "link/link.h"
#include "memory/keys.h"
#include "queue/cq.h"

/* A part of a QP with packets to send. It is idle, on the ready list, or waiting for a link. */
struct sender {
	struct list node;
	/* Returns false if the link was full. */
	bool (*run)(struct sender *sender);
};

/* How much a requester may have in flight on a link that loses packets. Sizes are in packets. */
struct congestion_window {
	uint32_t size, threshold;
	uint32_t growth;    /* acknowledged since the last step of linear growth */
	uint32_t cut_until; /* one cut per round trip: no other before this PSN is acknowledged */
	uint32_t timed_psn;
	nanos timed_at; /* 0 unless `timed_psn` is being timed */
	nanos round_trip;
	bool has_lost;
};

struct pacer {
	uint32_t kbps; /* the lower of the QP's rate limit and `static_kbps`; 0 for neither */
	uint32_t static_kbps; /* the path's static rate, which holds for READ responses too */
	uint32_t burst_bytes;
	bool backlogged;
	nanos free_at;
	struct timer timer;
};

/* PSNs here do not wrap at 24 bits: done_psn <= psn <= sent_psn, and done_psn <= acked_psn. */
struct requester {
	struct sender sender;
	uint32_t next;	     /* the WQE to send from; a retry moves it back */
	uint32_t started;    /* the first WQE that has no PSNs yet */
	uint32_t psn;	     /* the next to send */
	uint32_t sent_psn;   /* past the highest ever sent */
	uint32_t acked_psn;  /* the responder has executed all before it */
	uint32_t done_psn;   /* all before it are executed, and their responses are here */
	uint8_t awaited;     /* READs and atomics in flight */
	uint8_t max_awaited; /* as the program asked, since the peer may not round up as we do */
	uint8_t retries, rnr_retries; /* used since the last progress */
	uint8_t probes;		      /* early retries since the last timeout or progress */
	uint8_t free_timeouts;	      /* put down to congestion since the last progress */
	uint32_t seen_recoveries;     /* engine.recoveries at the last timeout */
	bool recovering;	      /* has gone back, and seen no progress since */
	bool timed_out;		      /* since the last progress: early retries have not helped */
	bool rnr_waiting;
	bool one_at_a_time; /* after an RNR NAK, later messages would only be thrown away */
	bool excused;	    /* has had the free timeout of a lossless link */
	bool draining;
	bool in_flight; /* counted in engine.senders_in_flight */
	uint64_t bytes, bytes_read, retransmissions, rnr_waits; /* for `urnic stat` */
	struct timer timer;
	struct congestion_window window;
	struct pacer pacer;
};

/* A READ or an atomic that has been executed, but not yet answered. */
struct reply {
	uint64_t va; /* for an atomic, the original value */
	uint32_t rkey;
	uint32_t length; /* still to send */
	uint32_t psn, msn;
	bool atomic, begun;
	bool repeated;
};

struct saved_atomic {
	uint64_t value;
	uint32_t psn;
	bool used;
};

/* What a responder needs for each READ or atomic that may be in flight. Each part is in a ring. */
struct resource {
	struct reply reply;
	struct saved_atomic saved;
};

/* Enough for most QPs. A deeper one is given more: see qp_deepen(). */
#define BUILT_IN_RESOURCES 16

struct responder {
	struct sender sender;
	uint32_t psn; /* expected next */
	uint32_t msn;
	uint16_t message; /* IS_SEND or IS_WRITE within a message, else 0 */
	uint8_t epoch;	  /* the requester's */
	bool nak_sent;	  /* silent until the expected PSN comes */
	bool established;
	/* A message was executed behind READs that are still being answered. Until the peer can
	 * complete it, the requester starts nothing: the next send may be the answer to it. */
	bool holds_answer;
	uint32_t message_end; /* the PSN after that message */
	bool ack_due;	      /* an ACK or NAK, which leaves after all replies */
	uint8_t ack_syndrome;
	uint32_t ack_psn;

	uint32_t offset; /* into the current message */
	uint32_t rkey, write_length;
	uint64_t va;
	struct recv_wqe *recv; /* taken, not yet completed */

	uint8_t first_reply, reply_count, next_saved;
	uint64_t bytes, bytes_read; /* for `urnic stat` */
	nanos notified_at;	    /* of the last CNP */
};

struct qp {
	struct engine *engine;
	struct accessor who;
	uint8_t service; /* enum service */
	uint8_t state;	 /* enum ibv_qp_state; read without the lock only as a hint */
	uint8_t epoch;
	uint8_t mtu_shift;
	bool strips_vlan;
	bool ended_by_program; /* it asked for ERR, so flushes and late packets are no surprise */
	uint16_t path_sum;     /* route_path_sum() of its route */
	uint32_t dest_qp;
	uint32_t arrivals; /* packets that may have written memory; --check reads it without the
			      lock */
	struct link *link; /* of a connected QP */
	struct cq *send_cq, *recv_cq;
	struct srq *srq;
	struct work_queue sq, rq;
	struct requester req;
	struct responder resp;

	struct route route;
	struct ibv_qp_attr attr;
	struct recv_wqe *srq_copy; /* room for one entry of the shared queue */
	void (*raise)(struct qp *qp, enum ibv_event_type event);
	struct resource *resources;
	uint32_t resource_count; /* a power of two */
	struct resource built_in[BUILT_IN_RESOURCES];
};

struct engine {
	struct link_sink sink;
	struct link *links[LINK_KINDS];
	struct counters *counters;
	struct list ready; /* of struct sender */
	struct timers timers;
	/* Set by the owner: on every call if a link loses packets or a QP is paced. */
	nanos now;
	uint64_t random;     /* spreads the retry timers */
	uint32_t recoveries; /* counts the times that a QP made progress after a timeout */
	uint32_t paced_qps;
	uint32_t senders_in_flight;
	uint32_t one_sided; /* counts the requests executed without a completion */
	uint32_t lane_id;
	uint16_t lid;		 /* 0 on Ethernet */
	struct list rules;	 /* of struct steering_rule */
	struct list attachments; /* of struct attachment */
	struct qp *qps[QPS_PER_LANE];
};

static inline uint32_t qp_number(const struct qp *qp)
{
	return qp->who.qpn;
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

static inline void qp_note_arrival(struct qp *qp)
{
	store_relaxed(&qp->arrivals, qp->arrivals + 1);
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

/* The most payload that one of this QP's packets carries on `link`. */
static inline uint32_t qp_segment(const struct qp *qp, const struct link *link)
{
	return link->segment && !qp->req.pacer.kbps ? link->segment : qp_mtu(qp);
}

static inline void sender_wake(struct engine *engine, struct sender *sender)
{
	if (!list_linked(&sender->node))
		list_append(&engine->ready, &sender->node);
}

/* The fields that all of a connected QP's packets share. */
static inline struct packet qp_packet(const struct qp *qp, uint8_t opcode, uint32_t psn)
{
	return (struct packet){
		.route = &qp->route,
		.opcode = opcode,
		.migrated = true,
		.pkey = DEFAULT_PKEY,
		.dest_qp = qp->dest_qp,
		.src_qp = qp_number(qp),
		.psn = psn & PSN_MASK,
		.mtu_shift = qp->mtu_shift,
		.path_sum = qp->path_sum,
		.epoch = qp->epoch,
	};
}

/* Returns false if the link is full; then `sender` runs again when it has room. */
static inline bool sender_reserve(struct sender *sender, struct link *link,
				  const struct packet *packet, struct tx_buffer *buffer)
{
	link->reserve(link, packet, buffer);
	if (likely(buffer->payload))
		return true;
	list_move(buffer->waiters, &sender->node);
	return false;
}

static inline void engine_count_received(struct engine *engine, const struct packet *packet)
{
	count(engine->counters, COUNT_RCV_PACKETS);
	count_by(engine->counters, COUNT_RCV_BYTES,
		 opcodes[packet->opcode].header_size + packet->length);
}

static inline void engine_count_sent(struct engine *engine, const struct packet *packet)
{
	count(engine->counters, COUNT_XMIT_PACKETS);
	count_by(engine->counters, COUNT_XMIT_BYTES,
		 opcodes[packet->opcode].header_size + packet->length);
}

static inline void engine_commit(struct engine *engine, struct link *link,
				 const struct packet *packet)
{
	engine_count_sent(engine, packet);
	link->commit(link, packet);
}

/* How many packets a sender may send before others get a turn. */
#define PACKETS_PER_TURN 256
