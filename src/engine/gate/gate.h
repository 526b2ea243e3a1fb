/*
 * The gate: what makes a QP's work wait under --hostile, a hold rule or `urnic fault hold`, and
 * while a GPU copies. This is all that the rest of the engine knows of this folder. It calls a
 * function that takes a QP only if qp.gated is set, unless the comment says otherwise. The gate
 * calls back only what it is given.
 */
#pragma once

#include "engine/scatter.h"
#include "engine/state.h"

struct bus;
struct far_engine;
struct hostile_card;
struct hostile_engine;

/* For the engine's owner, who has set engine.gates, before there is a QP. `hostile` is zeroed. */
void gates_take_liberties(struct engine *engine, struct hostile_engine *hostile,
			  struct hostile_card *card);
/* Shows all that has happened in the engine, as a verb that looks at the QPs expects. */
void gates_settle(struct engine *engine);
/* For an engine that has died. In a forked child, the parent stores the bytes that are late. */
void gates_abandon(struct engine *engine);

/* For any QP that is new, or was reset. Sets qp.gated. */
void gate_init(struct qp *qp);
/* The QP stops: what has happened shows now, and what is held never happens. */
void gate_stop(struct qp *qp);

/* Whether the requester may go on with this WQE. If not, it is woken when it may. */
bool gate_lets_request(struct qp *qp, const struct send_wqe *wqe);
/* The same for the responder's ACKs and responses. */
bool gate_lets_replies(const struct qp *qp);
/* Whether --hostile has requests overtake a READ, and has the next QP get this one's number. */
bool gate_overtakes_reads(const struct qp *qp);
bool gate_reuses_number(const struct qp *qp);

/* For a request's first packet. Returns 0, or the syndrome of the NAK that has it come again. */
uint8_t gate_begin_request(struct qp *qp, const struct packet *packet);
/* A READ has been accepted, with no reply ahead of it. */
void gate_note_read(struct qp *qp);
/* The card has these pages of an on-demand region from now on. Returns whether it lacked any. */
bool gate_fetch_pages(uint32_t key, uintptr_t address, uint64_t length);

/* These stand in for key_write(), sge_scatter() and key_update(). Some bytes may land later. */
bool gate_write(struct qp *qp, const struct access *access, const void *from, enum copy_mode mode);
bool gate_scatter(struct qp *qp, const struct sge_list *list, uint32_t offset, const void *from,
		  uint32_t length, enum copy_mode mode);
/* In far memory it gives no value yet, and puts that in the packet's answer later. */
bool gate_update(struct qp *qp, const struct access *access, word_update *update,
		 const struct packet *packet, uint64_t *old);

/* For any QP. */
static inline bool qp_scatter(struct qp *qp, const struct sge_list *list, uint32_t offset,
			      const void *from, uint32_t length, enum copy_mode mode)
{
	return unlikely(qp->gated) ? gate_scatter(qp, list, offset, from, length, mode)
				   : sge_scatter(list, offset, from, length, mode);
}

typedef void completion_delivery(struct qp *qp, struct completion_sink *sink,
				 const struct cqe *cqe);

/* Calls `deliver`, now or later. A QP's completions keep their order. */
void gate_complete(struct qp *qp, struct completion_sink *sink, const struct cqe *cqe,
		   completion_delivery *deliver);

/* Far memory: see engine/gate/far_state.h. */

/* What the gates need of the transport, once a copy has landed. */
struct far_calls {
	/* The peer's request with this PSN was executed, and its copy has failed. Unless it is
	 * `unfinished`, its receive has its status already. */
	void (*request_failed)(struct qp *qp, uint32_t psn, bool is_send, bool unfinished);
	/* The same for the response to the request at this position of the send queue. */
	void (*response_failed)(struct qp *qp, uint32_t position);
	void (*enter_error)(struct qp *qp);
	void (*flush)(struct qp *qp);
	void (*execute)(struct qp *qp, const struct packet *packet); /* one that was kept */
};

void gates_use_bus(struct engine *engine, struct far_engine *far, struct bus *bus,
		   const struct far_calls *calls);
/* The bus has moved. */
void gates_resume(struct engine *engine);
/*
 * For any engine. Returns whether all copies of the QP, or with NULL of all QPs, have landed and
 * been told of. While `closing`, no more of them begin to write.
 */
bool gates_drain(struct engine *engine, struct qp *qp, bool closing);

/* Whether it has a copy under way, or a completion behind one. */
bool gate_has_copies(const struct qp *qp);
/* Whether it has that, or waits for bytes that it is to send. */
bool gate_awaits_gpu(const struct qp *qp);
/* Whether it has a request of its peer's that was executed, and has not landed. */
bool gate_is_landing(const struct qp *qp);
/* Whether the peer may hear of all up to this PSN. If not, the responder is woken when it may. */
bool gate_has_landed(const struct qp *qp, uint32_t psn);
/* While it is landing: all before *psn have landed. Returns whether that is news to the peer. */
bool gate_has_progress(const struct qp *qp, uint32_t *psn, uint32_t *msn);
void gate_note_progress(struct qp *qp);
/* Its later completions wait for all that is on the bus now, of whichever QP. */
void gate_follow_copies(struct qp *qp);
/* Whether a packet has to be kept until the bus has moved, since it could not come again. */
bool gate_stalls(struct qp *qp, const struct packet *packet);

/* Whether the oldest reply's next packet has its bytes. If not, the responder is woken for them. */
bool gate_has_reply(struct qp *qp);
/* These two stand in for its key_read(), and for the next WQE's wqe_gather(). */
bool gate_read_reply(struct qp *qp, const struct access *access, const struct tx_buffer *to);
bool gate_gather(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		 const struct tx_buffer *to);

bool gate_is_far(const struct qp *qp, const struct access *access);
/* Runs the next WQE, a copy with a far end. After it was pending, it goes on where it has stopped.
 */
bool gate_copy(struct qp *qp, const struct access *from, const struct access *to);

/* For any QP. */
static inline bool qp_gather(struct qp *qp, const struct send_wqe *wqe, uint32_t offset,
			     uint32_t length, const struct tx_buffer *to)
{
	return unlikely(qp->gated) ? gate_gather(qp, wqe, offset, length, to)
				   : wqe_gather(&qp->who, wqe, offset, length, to);
}

/* For any QP. */
static inline bool qp_is_landing(const struct qp *qp)
{
	return unlikely(qp->gated) && gate_is_landing(qp);
}

/*
 * A QP that is held touches no memory and says nothing, like a card whose bus has stalled. It keeps
 * what is posted and what arrives, and does that work at its release.
 */

enum hold {
	NOT_HELD,
	HELD_BY_RULE, /* only its next request waits */
	HELD,
	RELEASING, /* the packet at hand is a kept one, and its link has moved on */
};

enum hold gate_hold_state(const struct qp *qp);

/* For any QP. */
static inline bool qp_is_held(const struct qp *qp)
{
	return unlikely(qp->gated) && gate_hold_state(qp) == HELD;
}

/* For any QP. */
static inline bool qp_keeps(struct qp *qp, const struct packet *packet)
{
	return unlikely(qp->gated) && (gate_hold_state(qp) == HELD || gate_stalls(qp, packet));
}

/* For any QP, and either kind of hold. */
static inline bool qp_awaits_release(const struct qp *qp)
{
	return qp->gated && gate_hold_state(qp) != NOT_HELD;
}

/* For any QP. The owner has given its engine gates with a packet_store. */
void gate_hold(struct qp *qp);
/* For a packet that comes while the QP is held, or that stalls. */
void gate_keep(struct qp *qp, const struct packet *packet);

/* Whether a packet of that kind could not be kept. */
struct lost_packets {
	bool request, response;
};

/* Ends either kind of hold, and calls `execute` for each packet that was kept. */
struct lost_packets gate_release(struct qp *qp,
				 void (*execute)(struct qp *qp, struct packet *packet));
