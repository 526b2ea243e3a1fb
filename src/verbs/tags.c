/* ibv_post_srq_ops(). Each operation takes effect before the verb returns. */
#include "queue/tag_list.h"
#include "verbs/ops.h"

#define deny(err, format, ...) refuse(err, "post_srq_ops refused: " format, ##__VA_ARGS__)

static int check_op(const struct srq_object *srq, const struct ibv_ops_wr *wr)
{
	const struct work_queue *ops = &srq->ring.completions;
	const struct tag_list *list = srq->ring.tags;

	if ((unsigned int)wr->opcode > IBV_WR_TAG_SYNC ||
	    wr->flags & ~(IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC))
		return deny(EINVAL, "opcode %d or flags %#x are unknown", wr->opcode, wr->flags);
	if (ops->head - load_relaxed(&ops->retired) >= list->max_ops)
		return deny(ENOMEM, "max_ops is %u, and so many completions wait to be polled",
			    list->max_ops);
	if (wr->opcode != IBV_WR_TAG_ADD)
		return 0;
	if ((unsigned int)wr->tm.add.num_sge > 1)
		return deny(EINVAL, "a tag has at most 1 scatter entry, and not %d",
			    wr->tm.add.num_sge);
	return list_empty(&list->spare) ? deny(ENOMEM, "all %u tags are in use", list->size) : 0;
}

static enum ibv_wc_status execute(struct tag_list *list, struct ibv_ops_wr *wr)
{
	if (wr->flags & IBV_OPS_TM_SYNC)
		tag_list_report(list, wr->tm.unexpected_cnt);
	if (wr->opcode == IBV_WR_TAG_DEL && !tag_list_remove(list, wr->tm.handle))
		return IBV_WC_TM_ERR;
	if (wr->opcode == IBV_WR_TAG_ADD) {
		struct tag_entry entry = { .tag = wr->tm.add.tag,
					   .mask = wr->tm.add.mask,
					   .wr_id = wr->tm.add.recv_wr_id };

		if (wr->tm.add.num_sge)
			entry.sge = wr->tm.add.sg_list[0];
		tag_list_add(list, &entry);
		wr->tm.handle = entry.handle;
	}
	return IBV_WC_SUCCESS;
}

static int post_op(struct srq_object *srq, struct ibv_ops_wr *wr)
{
	static const uint8_t opcodes_of_ops[] = { [IBV_WR_TAG_ADD] = IBV_WC_TM_ADD,
						  [IBV_WR_TAG_DEL] = IBV_WC_TM_DEL,
						  [IBV_WR_TAG_SYNC] = IBV_WC_TM_SYNC };
	int err = check_op(srq, wr);

	if (err)
		return err;

	enum ibv_wc_status status = execute(srq->ring.tags, wr);

	if (!status && !(wr->flags & IBV_OPS_SIGNALED))
		return 0;

	struct cqe cqe = { .wc.wr_id = wr->wr_id,
			   .wc.status = status,
			   .wc.opcode = opcodes_of_ops[wr->opcode],
			   .wc.wc_flags =
				   tag_list_in_step(srq->ring.tags) ? 0 : IBV_WC_TM_SYNC_REQ };

	srq_complete_op(&srq->place, &cqe);
	return 0;
}

static int post_srq_ops(struct ibv_srq *ibv, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr)
{
	struct srq_object *srq = to_srq(ibv);
	int err = context_check_open(to_context(ibv->context));

	if (!err && !srq->ring.tags)
		err = deny(EINVAL, "the SRQ does not match tags");
	if (!err && lane_is_dead(srq->place.lane))
		err = deny(EIO, "the device has failed, or the SRQ is the parent process's");
	if (!err) {
		srq_begin_ops(&srq->place);
		while (wr && !(err = post_op(srq, wr)))
			wr = wr->next;
		srq_end_ops(&srq->place);
	}
	if (err)
		*bad_wr = wr;
	return verb_result(err);
}

void tags_set_ops(struct verbs_context *verbs)
{
	verbs->post_srq_ops = post_srq_ops;
}
