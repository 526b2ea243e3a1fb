/* What the gates keep for a process, for an engine and for a QP. The engine's owner has the memory.
 */
#pragma once

#include "base/liberties.h"
#include "engine/gate/far_state.h"

#define MAX_LATE_COMPLETIONS 256
#define MAX_LATE_STORES 256
#define MAX_LATE_BYTES 4096
#define MAX_KEPT_PACKETS 2048
#define MAX_KEPT_BYTES (MAX_TSO + MAX_TSO_HEADER)

/* What all engines of a process share under --hostile. But for the word, they need no lock. */
struct hostile_card {
	struct hostility hostility;
	uint32_t qp_count;    /* numbers the QPs, since QP numbers differ from run to run */
	uint32_t last_poster; /* the number of the QP that was posted to last */
	nanos spent;	      /* on delays; it goes down again as time passes */
	nanos spent_at;

	/* One word that atomics have read, and not yet written back. */
	struct lock word_lock;
	uintptr_t word_address; /* 0 for none */
	uint64_t word_read, word_value;
	struct accessor word_by;
	struct access word_access; /* of the atomic that read it */
};

struct late_completion {
	struct qp *qp;
	struct completion_sink *sink;
	struct cqe cqe;
	completion_delivery *deliver;
};

/* Bytes that have arrived, and are not in memory yet. */
struct late_store {
	struct list node;
	struct qp *qp;
	struct accessor by;
	struct access access;
	enum copy_mode mode;
	bool relaxed;	/* it is a WRITE's, which later ones may pass */
	uintptr_t word; /* if not 0, it only stands for the card's word at this address */
	uint8_t bytes[MAX_LATE_BYTES];
};

/* One engine's. Only the pages that are reached cost memory. */
struct hostile_engine {
	struct hostile_card *card;
	struct timer completion_timer;
	nanos owed_delay; /* of the oldest completion, once its bytes have landed */
	uint32_t first_completion, completion_count;
	struct list stores, spare_stores; /* of struct late_store, the oldest first */
	uint32_t stores_used;		  /* no entry past this was ever taken */
	struct late_completion completions[MAX_LATE_COMPLETIONS];
	struct late_store store_pool[MAX_LATE_STORES];
};

/* A packet that came for a QP that is held. */
struct kept_packet {
	struct list node;
	struct packet packet;
	struct route route;
	uint8_t payload[MAX_KEPT_BYTES];
};

/* One engine's, from the first hold on. */
struct packet_store {
	struct list spare;
	uint32_t used; /* no entry past this was ever taken */
	struct kept_packet pool[MAX_KEPT_PACKETS];
};

/* What keeps one QP's work waiting. */
struct gate {
	struct qp *qp;
	uint64_t random;	    /* the QP's own seed */
	uint32_t throws[LIBERTIES]; /* how often each liberty has come up */

	struct timer post_timer; /* WQEs from `released` on wait for it */
	uint32_t released;
	uint32_t seen_head; /* the send queue's, when the gate last looked */
	bool overtaken;	    /* that wait has been lengthened, to let another QP pass */

	struct timer read_timer;  /* a READ that was accepted waits for it */
	struct timer store_timer; /* goes while the QP has late stores */
	bool passing;		  /* the WRITE that is arriving passes those stores */

	struct timer rule_timer; /* goes while a rule of --fault holds the next WQE */
	uint32_t judged;	 /* the rules have seen the WQEs before this */

	bool held;	  /* by `urnic fault hold` */
	bool replaying;	  /* the packet at hand is a kept one, and its link has moved on */
	struct list kept; /* of struct kept_packet */
	struct lost_packets lost;

	struct far_gate far; /* comes last, since a reset leaves it */
};

/* One engine's. Only the pages that are reached cost memory. */
struct gates {
	struct hostile_engine *hostile;	   /* NULL without --hostile: see gates_take_liberties() */
	struct packet_store *packet_store; /* NULL until a QP is held, or there is a bus */
	struct far_engine *far;		   /* NULL until the process has far memory */
	/* How long the rules of --fault hold this request. NULL if there is no such rule. */
	nanos (*hold_time)(const struct send_wqe *wqe);
	struct gate of_qps[QPS_PER_LANE], of_xrc_responders[MAX_XRC_TARGETS];
};

/* For a QP that is gated. NULL without --hostile. */
static inline struct hostile_engine *hostile_of(const struct qp *qp)
{
	return qp->engine->gates->hostile;
}

/* For a QP that is gated. */
static inline struct far_engine *far_of(const struct qp *qp)
{
	return qp->engine->gates->far;
}

/* Whether every QP is gated, and not only those that are held. */
static inline bool gates_are_in_use(const struct gates *gates)
{
	return gates->hostile || gates->hold_time || gates->far;
}
