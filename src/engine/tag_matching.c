/* Matches each message's tag, and carries out the rendezvous of those that match. */
#include "engine/tag_matching.h"

#include <string.h>

#include "base/log.h"
#include "engine/completion.h"
#include "queue/rendezvous.h"

/* A message that only seems to have a tag is left to the program, as one without. */
static uint8_t kind_of(const struct packet *packet, const struct tag_headers *headers)
{
	if (packet->length >= TAG_HEADER_SIZE &&
	    (headers->tag.opcode == IBV_TMH_EAGER || headers->tag.opcode == IBV_TMH_RNDV))
		return headers->tag.opcode;
	return IBV_TMH_NO_TAG;
}

static bool is_rendezvous(const struct packet *packet, const struct tag_headers *headers)
{
	return packet->length >= RENDEZVOUS_SIZE && packet->length <= MAX_RENDEZVOUS_HEADER &&
	       packet_traits(packet) & IS_LAST && be32toh(headers->data.len) <= MAX_MESSAGE;
}

/* The SRQ's lock is held, and is released. */
static enum tag_outcome take_ordinary(struct qp *qp, bool unexpected)
{
	struct srq *srq = qp->srq;

	*qp->tagged =
		(struct tagged_message){ .opcode = unexpected ? IBV_WC_TM_RECV : IBV_WC_TM_NO_TAG,
					 .began = srq->tags->admitted };
	if (srq_take_and_unlock(srq, qp->srq_copy, 0, &qp->srq_position, qp->engine->wakeups))
		return TAG_NOT_READY;
	qp->resp.recv = qp->srq_copy;
	return TAG_RECEIVE;
}

static void use_buffer(struct qp *qp, const struct tag_entry *entry)
{
	struct recv_wqe *recv = qp->srq_copy;

	qp->resp.recv = recv;
	*recv = (struct recv_wqe){ entry->wr_id, 1, entry->sge.length };
	recv->sge[0] = entry->sge;
	qp->tagged->in_buffer = true;
}

/* Reports the match, ahead of the data. */
static void announce(struct qp *qp, uint32_t length)
{
	qp->tagged->flags = IBV_WC_TM_MATCH;
	complete_recv(qp, &(struct cqe){ .wc.byte_len = length });
	qp->tagged->flags = IBV_WC_TM_DATA_VALID;
}

static void begin_rendezvous(struct qp *qp, const struct packet *packet,
			     const struct tag_entry *entry, const struct tag_headers *headers)
{
	uint32_t length = be32toh(headers->data.len), kept = MIN(packet->length, entry->sge.length);

	if (length <= entry->sge.length) {
		announce(qp, length);
		if (qp->state == IBV_QPS_ERR)
			return;
		rendezvous_post(&qp->sq, entry, *headers);
		sender_wake(qp->engine, &qp->req.sender);
		return;
	}
	/* The program goes on from the headers. */
	explain("QP %#x: a rendezvous of %u bytes does not fit the %u of its tag's buffer",
		qp_number(qp), length, entry->sge.length);
	qp->tagged->flags = IBV_WC_TM_MATCH;
	complete_recv(qp,
		      &(struct cqe){ .wc.status = fill_recv(qp, 0, packet->payload, kept, COPY_LAST)
							  ?: IBV_WC_TM_RNDV_INCOMPLETE,
				     .wc.byte_len = kept });
}

static void begin_eager(struct qp *qp, struct packet *packet)
{
	packet->payload += TAG_HEADER_SIZE;
	packet->length -= TAG_HEADER_SIZE;
	if (packet_traits(packet) & IS_LAST)
		return;
	announce(qp, 0);
	if (qp->state == IBV_QPS_ERR)
		return;
	qp->resp.recv = qp->srq_copy;
	qp->tagged->in_buffer = true;
}

enum tag_outcome tags_begin(struct qp *qp, struct packet *packet)
{
	struct tag_headers headers = { 0 };
	struct tag_entry entry;

	if (packet->length)
		memcpy(&headers, packet->payload, MIN(packet->length, sizeof(headers)));

	uint8_t kind = kind_of(packet, &headers);
	bool matchable =
		kind == IBV_TMH_EAGER || (kind == IBV_TMH_RNDV && is_rendezvous(packet, &headers));

	if (kind == IBV_TMH_RNDV && !rendezvous_fits(&qp->sq))
		return TAG_NOT_READY;
	lock_take(&qp->srq->lock, RANK_SRQ);
	if (!matchable || !tag_list_take(qp->srq->tags, be64toh(headers.tag.tag), &entry))
		return take_ordinary(qp, kind != IBV_TMH_NO_TAG);
	lock_release(&qp->srq->lock, RANK_SRQ);

	*qp->tagged =
		(struct tagged_message){ be64toh(headers.tag.tag), be32toh(headers.tag.app_ctx),
					 IBV_WC_TM_RECV, IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID };
	use_buffer(qp, &entry);
	if (kind == IBV_TMH_EAGER)
		begin_eager(qp, packet);
	else
		begin_rendezvous(qp, packet, &entry, &headers);
	return qp->resp.recv ? TAG_RECEIVE : TAG_DONE;
}

enum tag_outcome tags_resume(const struct qp *qp, struct packet *packet)
{
	if (!(qp->tagged->flags & IBV_WC_TM_DATA_VALID))
		return TAG_RECEIVE;
	if (packet->length < TAG_HEADER_SIZE)
		return TAG_NOT_READY;
	packet->payload += TAG_HEADER_SIZE;
	packet->length -= TAG_HEADER_SIZE;
	return TAG_RECEIVE;
}
