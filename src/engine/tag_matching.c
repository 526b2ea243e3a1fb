/* Matches each message's tag, and carries out the rendezvous of those that match. */
#include "engine/tag_matching.h"

#include <infiniband/tm_types.h>
#include <string.h>

#include "base/log.h"
#include "engine/completion.h"
#include "queue/tag_list.h"

struct headers {
	struct ibv_tmh tag;
	struct ibv_rvh data;
};

/* A message that only seems to have a tag is left to the program, as one without. */
static uint8_t kind_of(const struct packet *packet, const struct headers *headers)
{
	if (packet->length >= TAG_HEADER_SIZE &&
	    (headers->tag.opcode == IBV_TMH_EAGER || headers->tag.opcode == IBV_TMH_RNDV))
		return headers->tag.opcode;
	return IBV_TMH_NO_TAG;
}

static bool is_rendezvous(const struct packet *packet, const struct headers *headers)
{
	return packet->length >= RENDEZVOUS_SIZE && packet->length <= MAX_RENDEZVOUS_HEADER &&
	       packet_traits(packet) & IS_LAST && be32toh(headers->data.len) <= MAX_MESSAGE;
}

/* The SRQ's lock is held, and is released. */
static enum tag_outcome take_ordinary(struct qp *qp, bool unexpected)
{
	struct srq *srq = qp->srq;

	qp->tagged =
		(struct tagged_message){ .opcode = unexpected ? IBV_WC_TM_RECV : IBV_WC_TM_NO_TAG,
					 .began = srq->tags->admitted };
	if (srq_take_and_unlock(srq, qp->srq_copy, 0, &qp->srq_position, qp->engine->wakeups))
		return TAG_NOT_READY;
	qp->resp.recv = qp->srq_copy;
	return TAG_RECEIVE;
}

static void use_buffer(struct qp *qp, const struct tag_entry *entry)
{
	struct recv_wqe *recv = qp->resp.recv = qp->srq_copy;

	*recv = (struct recv_wqe){ entry->wr_id, 1, entry->sge.length };
	recv->sge[0] = entry->sge;
}

/* Reports the match, ahead of the data. */
static void announce(struct qp *qp, uint32_t length)
{
	qp->tagged.flags = IBV_WC_TM_MATCH;
	complete_recv(qp, &(struct cqe){ .wc.byte_len = length }, false);
	qp->tagged.flags = IBV_WC_TM_DATA_VALID;
}

static struct send_wqe *post(struct qp *qp, enum wqe_op op, uint8_t flags, uint32_t length)
{
	struct send_wqe *wqe = wq_at(&qp->sq, qp->sq.head++);

	*wqe = (struct send_wqe){ .op = op,
				  .flags = flags | WQE_RENDEZVOUS | WQE_SIGNALLED,
				  .length = length };
	return wqe;
}

static void fetch(struct qp *qp, const struct tag_entry *entry, struct headers headers)
{
	struct send_wqe *read = post(qp, WQE_READ, 0, be32toh(headers.data.len));
	struct send_wqe *fin = post(qp, WQE_SEND, WQE_FENCE | WQE_INLINE, sizeof(headers));

	read->wr_id = entry->wr_id;
	read->num_sge = 1;
	read->sge[0] = (struct ibv_sge){ entry->sge.addr, read->length, entry->sge.lkey };
	read->remote.va = be64toh(headers.data.va);
	read->remote.rkey = be32toh(headers.data.rkey);
	headers.tag.opcode = IBV_TMH_FIN;
	memcpy(fin->sge, &headers, sizeof(headers));
	sender_wake(qp->engine, &qp->req.sender);
}

static void begin_rendezvous(struct qp *qp, const struct packet *packet,
			     const struct tag_entry *entry, const struct headers *headers)
{
	uint32_t length = be32toh(headers->data.len), kept = MIN(packet->length, entry->sge.length);

	if (length <= entry->sge.length) {
		announce(qp, length);
		if (qp->state != IBV_QPS_ERR)
			fetch(qp, entry, *headers);
		return;
	}
	/* The program goes on from the headers. */
	explain("QP %#x: a rendezvous of %u bytes does not fit the %u of its tag's buffer",
		qp_number(qp), length, entry->sge.length);
	qp->tagged.flags = IBV_WC_TM_MATCH;
	complete_recv(qp,
		      &(struct cqe){ .wc.status = fill_recv(qp, 0, packet->payload, kept, COPY_LAST)
							  ?: IBV_WC_TM_RNDV_INCOMPLETE,
				     .wc.byte_len = kept },
		      false);
}

static void begin_eager(struct qp *qp, struct packet *packet)
{
	packet->payload += TAG_HEADER_SIZE;
	packet->length -= TAG_HEADER_SIZE;
	if (packet_traits(packet) & IS_LAST)
		return;
	announce(qp, 0);
	if (qp->state != IBV_QPS_ERR)
		qp->resp.recv = qp->srq_copy;
}

enum tag_outcome tags_begin(struct qp *qp, struct packet *packet)
{
	struct headers headers = { 0 };
	struct tag_entry entry;

	if (packet->length)
		memcpy(&headers, packet->payload, MIN(packet->length, sizeof(headers)));

	uint8_t kind = kind_of(packet, &headers);
	bool matchable =
		kind == IBV_TMH_EAGER || (kind == IBV_TMH_RNDV && is_rendezvous(packet, &headers));

	if (kind == IBV_TMH_RNDV && qp->sq.head - qp->sq.tail + 2 > qp->sq.depth)
		return TAG_NOT_READY;
	lock_take(&qp->srq->lock, RANK_SRQ);
	if (!matchable || !tag_list_take(qp->srq->tags, be64toh(headers.tag.tag), &entry))
		return take_ordinary(qp, kind != IBV_TMH_NO_TAG);
	/* No ordinary receive has this position, so --check does not take one for complete. */
	qp->srq_position = qp->srq->queue.tail + INT32_MAX;
	lock_release(&qp->srq->lock, RANK_SRQ);

	qp->tagged =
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
	if (!(qp->tagged.flags & IBV_WC_TM_DATA_VALID))
		return TAG_RECEIVE;
	if (packet->length < TAG_HEADER_SIZE)
		return TAG_NOT_READY;
	packet->payload += TAG_HEADER_SIZE;
	packet->length -= TAG_HEADER_SIZE;
	return TAG_RECEIVE;
}

/* Only now, since a sender may die within its message, and the program then never sees that. */
static void count_unexpected(const struct qp *qp, struct cqe *cqe)
{
	struct srq *srq = qp->srq;

	lock_take(&srq->lock, RANK_SRQ);
	tag_list_count(srq->tags, qp->tagged.began);
	if (!list_empty(&srq->tags->waiting))
		cqe->wc.wc_flags |= IBV_WC_TM_SYNC_REQ;
	lock_release(&srq->lock, RANK_SRQ);
}

void tags_describe(const struct qp *qp, struct cqe *cqe)
{
	bool failed = cqe->wc.status && cqe->wc.status != IBV_WC_TM_RNDV_INCOMPLETE;

	if (failed || cqe->wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		return;
	cqe->wc.opcode = qp->tagged.opcode;
	cqe->wc.wc_flags |= qp->tagged.flags;
	cqe->tag = qp->tagged.tag;
	cqe->tag_context = qp->tagged.context;
	if (cqe_is_unexpected(cqe))
		count_unexpected(qp, cqe);
}

void tags_discount(const struct qp *qp, uint32_t count)
{
	if (!count)
		return;
	lock_take(&qp->srq->lock, RANK_SRQ);
	tag_list_discount(qp->srq->tags, count);
	lock_release(&qp->srq->lock, RANK_SRQ);
}

bool tags_end_request(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status,
		      struct cqe *cqe)
{
	store_relaxed(&qp->sq.retired, qp->sq.tail);
	if (wqe->op != WQE_READ) {
		/* The program has no request that could tell it of the failure. */
		if (status && status != IBV_WC_WR_FLUSH_ERR)
			qp->raise(qp, IBV_EVENT_QP_FATAL);
		return false;
	}
	*cqe = (struct cqe){
		.wc = { wqe->wr_id, status, IBV_WC_TM_RECV, .byte_len = status ? 0 : wqe->length,
			.qp_num = qp_number(qp), .wc_flags = status ? 0 : IBV_WC_TM_DATA_VALID },
		.queue = &qp->rq,
		.position = qp->srq_position + INT32_MAX / 2,
	};
	return true;
}
