/* What a process reports of its queues, events and threads, for `urnic stat` and `urnic why`. */
#pragma once
#include "wire/route.h"

/* A request of a send queue. */
struct request_facts {
	uint64_t wr_id;
	uint32_t length;
	uint32_t psn; /* the first of it that is not done */
	uint8_t op;   /* enum wqe_op */
};

/* What one QP has done since it was last reset. Bytes are payload, repeats included. */
struct qp_facts {
	uint32_t qpn, dest_qp;
	/* An enum service, an enum ibv_qp_state, and an index. */
	uint8_t service, state, device;
	uint8_t connected, shared_receives; /* whether it has a peer, and an SRQ */
	uint8_t held;			    /* by `urnic fault hold`, or a rule */
	uint8_t awaits_gpu;		    /* a copy to or from GPU memory has not ended */
	uint8_t lost;			    /* with its device; only in a thorough report */
	uint8_t ended;			    /* the program has moved it to ERR */
	struct route route;		    /* to the peer, if it is connected */
	uint16_t pkey;
	uint32_t mtu;					       /* of that path, in bytes */
	uint32_t send_used, send_depth, recv_used, recv_depth; /* in queue entries */
	uint64_t bytes_sent, bytes_received;
	uint64_t retransmissions, rnr_waits; /* packets sent again, and waits for a receive */
	nanos round_trip;		     /* 0 if none was measured */

	/* As the program set them, and as they are now. */
	uint32_t first_sq_psn, first_rq_psn, sq_psn, rq_psn;
	/* Each changes with any progress: of the oldest request, of receives posted, and of all. */
	uint32_t send_mark, recv_mark, mark;

	uint8_t has_oldest;	 /* a request is not done */
	uint8_t failure;	 /* or else, the enum ibv_wc_status of one that has failed */
	uint8_t awaits_receive;	 /* the peer's last word on it was an RNR NAK */
	uint8_t never_times_out; /* its timeout is 0 */
	uint8_t all_unsignalled; /* the send queue is full, and no completion will free an entry */
	struct request_facts oldest; /* with `has_oldest` or `failure` */
	nanos waited;		     /* since a report first showed that request */
	/* Of a ring that the program writes by itself, with --mlx5dv. */
	uint32_t unrung;	/* the send entries that lie beyond its doorbell record */
	uint16_t send_record;	/* that record */
	uint8_t rung_too_early; /* it covers entries, and the QP has not reached RTS */
	uint32_t awaited;	/* a number in the lane that is to answer it */
};

struct cq_facts {
	uint32_t number; /* its handle */
	uint32_t size;
	uint8_t device;
	uint8_t arm;	   /* enum cq_arm */
	uint8_t overrun;   /* it takes no more */
	uint8_t awaited;   /* a thread sleeps until its channel has an event */
	uint8_t in_memory; /* the program may poll it without a call */
	int32_t channel;   /* that channel's descriptor, or -1 */
	uint32_t unread_events, unacknowledged_events;
	uint32_t mark; /* changes with each completion that is polled */

	/* The completions that wait. */
	uint32_t unpolled, receives;
	/* The first error that is no flush; or else the first flush; or else the oldest. */
	uint32_t qpn;
	uint8_t status;
	uint64_t wr_id;
};

enum event_source {
	EVENTS_OF_CQS,
	EVENTS_OF_CONTEXT, /* asynchronous ones */
	EVENTS_OF_CM,
};

/* An event that the program has not taken. Those of CQs are counted in struct cq_facts. */
struct event_facts {
	uint8_t source; /* enum event_source */
	uint8_t type;	/* an enum ibv_event_type, or librdmacm's */
	/* If not 0, it was taken this often, and a destruction waits for the acknowledgements. */
	uint32_t awaited_acks;
	uint32_t subject; /* a QP's number, another object's handle, or the agent's for an id */
	int32_t queue;	  /* the descriptor that it comes by */
	uint32_t mark;	  /* changes with each event that is taken there */
};

/* What the program's own threads are doing. */
struct activity {
	uint32_t polls;	   /* counts the polls of CQs, and wraps */
	uint8_t runs;	   /* a thread is running, or is ready to */
	uint8_t awaits;	   /* one sleeps until a CQ has an event */
	uint8_t card_runs; /* a thread of ours is running, or is ready to */
	nanos cpu_time;	   /* of all threads but the one that reports */
};

/* A process's answer. Its facts come in a memfd, so that it need not wait for a slow reader. */
struct report {
	uint32_t process;  /* the agent's number for the sender */
	uint32_t affected; /* how many QPs or contexts the command has affected */
	/* How many QPs or objects, CQs and events there are, in that order. With none, no memfd. */
	uint32_t count, cq_count, event_count;
	struct activity activity; /* only in a thorough report */
};
