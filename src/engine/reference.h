/*
 * Payloads by reference. On a link that offers it, a packet of a long RC message may say where its
 * payload lies in the sender's memory, and the receiver has the link fetch it from there.
 *
 * - Both ends check their keys first, as for any packet, and only plain regions take part.
 * - A message's last 8 bytes always go by value, so they land last.
 * - A READ's data is read when it is fetched. So a later READ is answered by value only after that.
 * - If a fetch fails for any reason, the packet is sent again by value. That way reports the error,
 *   if there is one, and no retry is used up.
 * - Whatever gives the program its memory back revokes the references to it first, and waits for a
 *   copy that the peer has begun. The engine does so by a timer, and a verb without the lane's
 * lock.
 */
#pragma once

#include "engine/scatter.h"
#include "engine/state.h"

static inline bool reference_pays(const struct link *link, uint32_t message_length)
{
	return unlikely(link->caps->min_reference - 1 < message_length);
}

/*
 * These try to make `packet` refer to the next bytes of a SEND or a WRITE from `offset` on, or of a
 * READ response. They return for how many bytes, or 0.
 */
uint32_t reference_request(struct qp *qp, const struct send_wqe *wqe, uint32_t offset,
			   struct packet *packet);
uint32_t reference_response(struct qp *qp, const struct reply *reply, struct packet *packet);

/* Whether the response to this READ may come by reference. */
bool reference_suits_read(const struct qp *qp, const struct send_wqe *wqe);

/* Whether the reply's next bytes may be read now. If not, the responder runs again when they may.
 */
bool reference_lets_read(struct qp *qp, const struct reply *reply);

/* These fetch the payload of the packet at hand: for one access, or to `offset` of a list. */
bool reference_write(struct qp *qp, const struct access *access);
bool reference_scatter(struct qp *qp, const struct sge_list *list, uint32_t offset,
		       uint32_t length);

/* A fetch has failed, so the requests that are posted, and some more, go by value. */
void reference_back_off(struct qp *qp);

/* `what` is REVOKE_REQUESTS or REVOKE_QP. Returns as link_ops.revoke(). */
bool reference_revoke(struct qp *qp, enum revoked what);
