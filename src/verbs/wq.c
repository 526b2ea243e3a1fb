/* Work queues: the receive queues over which an RSS QP spreads its frames. */
#include "verbs/limits.h"
#include "verbs/ops.h"
#include "verbs/qp.h"

static int destroy_object(struct object *object)
{
	int err = object_check_unused(object);

	if (err)
		return err;
	qp_close_work_queue(container_of(object, struct verbs_wq, object));
	object_free(object);
	return 0;
}

static int post_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return ibv_post_recv(&to_wq(wq)->inner.ibv, wr, bad_wr);
}

static uint32_t create_flags(const struct ibv_wq_init_attr *attr)
{
	return attr->comp_mask & IBV_WQ_INIT_ATTR_FLAGS ? attr->create_flags : 0;
}

static int check_create(const struct ibv_context *context, const struct ibv_wq_init_attr *attr)
{
	int err = check_raw_qps("create_wq") ?: check_feature("create_wq", "RSS", LIMIT_RSS_TABLE);

	if (err)
		return err;
	if (attr->comp_mask & ~IBV_WQ_INIT_ATTR_FLAGS ||
	    create_flags(attr) & ~IBV_WQ_FLAGS_CVLAN_STRIPPING)
		return refuse(EOPNOTSUPP,
			      "create_wq refused: of its flags, only VLAN stripping is supported");
	if (attr->wq_type != IBV_WQT_RQ || !attr->max_wr || !attr->pd || !attr->cq ||
	    attr->pd->context != context || attr->cq->context != context)
		return refuse(
			EINVAL,
			"create_wq refused: it must be a receive queue with entries, and with a PD and a CQ of its context");
	return check_limit("create_wq", "max_wr", attr->max_wr, LIMIT_QP_WR)
		       ?: check_limit("create_wq", "max_sge", attr->max_sge, LIMIT_SGE);
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	int err = check_create(context, attr);
	struct verbs_wq *wq = err ? null_with(err)
				  : OBJECT_NEW(context, OBJECT_WQ, struct verbs_wq, destroy_object);
	struct ibv_qp_init_attr_ex inner = { .recv_cq = attr->cq,
					     .cap = { .max_recv_wr = attr->max_wr,
						      .max_recv_sge = attr->max_sge },
					     .qp_type = IBV_QPT_RAW_PACKET,
					     .pd = attr->pd };

	if (!wq)
		return NULL;
	if (!qp_open_work_queue(wq, &inner)) {
		object_free(&wq->object);
		return NULL;
	}
	wq->inner.engine.strips_vlan = create_flags(attr) & IBV_WQ_FLAGS_CVLAN_STRIPPING;
	wq->ibv = (struct ibv_wq){ context,
				   attr->wq_context,
				   attr->pd,
				   attr->cq,
				   wq->inner.ibv.qp_num,
				   object_handle(),
				   IBV_WQS_RESET,
				   IBV_WQT_RQ,
				   post_recv,
				   PTHREAD_MUTEX_INITIALIZER,
				   PTHREAD_COND_INITIALIZER };
	attr->max_wr = wq->inner.cap.max_recv_wr;
	attr->max_sge = wq->inner.cap.max_recv_sge;
	return &wq->ibv;
}

static int move_inner(struct verbs_wq *wq, enum ibv_qp_state state)
{
	return ibv_modify_qp(&wq->inner.ibv, &(struct ibv_qp_attr){ state, .port_num = 1 },
			     IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
}

/* The queue may have failed by itself. */
static enum ibv_wq_state state_of(const struct verbs_wq *wq)
{
	uint8_t state = load_relaxed(&wq->inner.engine.state);

	if (state == IBV_QPS_RESET)
		return IBV_WQS_RESET;
	return state == IBV_QPS_ERR ? IBV_WQS_ERR : IBV_WQS_RDY;
}

static int change_state(struct verbs_wq *wq, enum ibv_wq_state to)
{
	enum ibv_wq_state from = state_of(wq);

	if (to == from)
		return 0;
	if (to == IBV_WQS_RESET)
		return move_inner(wq, IBV_QPS_RESET);
	if (from == IBV_WQS_RESET && to == IBV_WQS_RDY)
		return move_inner(wq, IBV_QPS_INIT) ?: move_inner(wq, IBV_QPS_RTR);
	if (from == IBV_WQS_RDY && to == IBV_WQS_ERR)
		return move_inner(wq, IBV_QPS_ERR);
	return refuse(
		EINVAL,
		"work queue %#x: modify_wq refused: there is no transition from state %d to %d",
		wq->ibv.wq_num, from, to);
}

static int modify_wq(struct ibv_wq *ibv, struct ibv_wq_attr *attr)
{
	struct verbs_wq *wq = to_wq(ibv);
	uint32_t mask = attr->attr_mask,
		 flags_mask = mask & IBV_WQ_ATTR_FLAGS ? attr->flags_mask : 0;
	int err = context_check_open(ibv->context);

	if (!err && (!mask || mask >= IBV_WQ_ATTR_RESERVED ||
		     (mask & IBV_WQ_ATTR_CURR_STATE && attr->curr_wq_state != state_of(wq))))
		err = refuse(
			EINVAL,
			"work queue %#x: modify_wq refused: its attr_mask or curr_wq_state is wrong",
			ibv->wq_num);
	if (!err && flags_mask & ~IBV_WQ_FLAGS_CVLAN_STRIPPING)
		err = refuse(
			EOPNOTSUPP,
			"work queue %#x: modify_wq refused: of its flags, only VLAN stripping is supported",
			ibv->wq_num);
	if (!err && mask & IBV_WQ_ATTR_STATE)
		err = change_state(wq, attr->wq_state);
	if (err)
		return verb_result(err);
	if (flags_mask)
		store_relaxed(&wq->inner.engine.strips_vlan, !!(attr->flags & flags_mask));
	ibv->state = state_of(wq);
	return 0;
}

static int destroy_wq(struct ibv_wq *wq)
{
	return verb_result(object_destroy(&to_wq(wq)->object));
}

void wq_set_ops(struct verbs_context *verbs)
{
	verbs->create_wq = create_wq;
	verbs->modify_wq = modify_wq;
	verbs->destroy_wq = destroy_wq;
}
