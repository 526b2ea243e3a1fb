/* Decides which bytes go by reference, and checks the keys at both ends before any moves. */
#include "engine/reference.h"

/* What made one fetch fail, such as a window as its target, is likely to come again. */
#define BACK_OFF_REQUESTS 256
/* A piece that is shorter than this part of link_caps.min_reference goes by value. */
#define MIN_PIECE_DIVISOR 4

static bool backs_off(const struct qp *qp)
{
	return qp->req.by_value_until - qp->req.next - 1 < qp->sq.depth + BACK_OFF_REQUESTS;
}

void reference_back_off(struct qp *qp)
{
	qp->req.by_value_until = qp->sq.head + BACK_OFF_REQUESTS;
}

/* `source` is what lies in one piece of the `left` bytes that the message still has. */
static uint32_t refer(struct qp *qp, struct access source, uint32_t left, struct packet *packet)
{
	struct link *link = qp->link;
	uint64_t most =
		MIN(MIN(source.length, left - MIN(left, COPY_TAIL)), link->caps->max_reference);

	source.length = most >> qp->mtu_shift << qp->mtu_shift;
	if (qp->req.pacer.kbps || source.length <= link->caps->min_reference / MIN_PIECE_DIVISOR ||
	    !link->ops->takes_reference || !link->ops->takes_reference(link, qp->dest_qp))
		return 0;
	packet->payload = key_plain_memory(&source);
	if (!packet->payload)
		return 0;
	packet->by_reference = qp->has_referred = true;
	packet->source_key = either_key(source.key);
	return (uint32_t)source.length;
}

uint32_t reference_request(struct qp *qp, const struct send_wqe *wqe, uint32_t offset,
			   struct packet *packet)
{
	if (qp->kind != QP_RC || wqe->flags & WQE_INLINE || backs_off(qp))
		return 0;
	return refer(qp, wqe_source_at(&qp->who, wqe, offset), wqe->length - offset, packet);
}

uint32_t reference_response(struct qp *qp, const struct reply *reply, struct packet *packet)
{
	if (!reply->length)
		return 0;
	return refer(qp,
		     (struct access){ &qp->who, .right = IBV_ACCESS_REMOTE_READ, reply->rkey,
				      reply->va, reply->length },
		     reply->length, packet);
}

bool reference_suits_read(const struct qp *qp, const struct send_wqe *wqe)
{
	struct sge_list list = { .by = &qp->who, .sge = wqe->sge, .count = wqe->num_sge };

	for_each_piece(piece, &list, IBV_ACCESS_LOCAL_WRITE, 0, wqe->length)
		if (!key_plain_memory(&piece.access))
			return false;
	return !backs_off(qp);
}

bool reference_lets_read(struct qp *qp, const struct reply *reply)
{
	struct link *link = qp->engine->references;
	struct list *waiters =
		link ? link->ops->await_fetches(link, qp_number(qp), qp->dest_qp,
						reply->psn - reply->sent, reply->sent)
		     : NULL;

	if (waiters)
		list_move(waiters, &qp->resp.sender.node);
	return !waiters;
}

static bool fetch(struct qp *qp, void *to, uint32_t offset, uint32_t length)
{
	qp->has_referred = true;

	bool fetched =
		to && qp->link->ops->fetch && qp->link->ops->fetch(qp->link, to, offset, length);

	if (fetched)
		count_by(qp->engine->counters, COUNT_ONE_COPY_BYTES, length);
	return fetched;
}

bool reference_write(struct qp *qp, const struct access *access)
{
	return fetch(qp, key_plain_memory(access), 0, (uint32_t)access->length);
}

bool reference_scatter(struct qp *qp, const struct sge_list *list, uint32_t offset, uint32_t length)
{
	for_each_piece(piece, list, IBV_ACCESS_LOCAL_WRITE, offset, length)
		if (!fetch(qp, key_plain_memory(&piece.access), piece.done,
			   (uint32_t)piece.access.length))
			return false;
	return true;
}

bool reference_revoke(struct qp *qp, enum revoked what)
{
	struct revocation revocation = { .what = what,
					 .number = qp_number(qp),
					 .dest_qp = qp->dest_qp };

	/* The link may have changed since, as when a port is taken down. */
	return !qp->has_referred || !qp->engine->references ||
	       qp->engine->references->ops->revoke(qp->engine->references, revocation);
}
