/* Work queues, and the tables by which an RSS QP spreads its frames over them. */
#include "objects/qp.h"
#include "verbs/ops.h"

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
	struct qp_plan plan = { .kind = QP_WORK_QUEUE,
				.pd = to_pd(attr->pd),
				.recv_cq = to_cq(attr->cq),
				.cap = { .max_recv_wr = attr->max_wr,
					 .max_recv_sge = attr->max_sge },
				.strips_vlan = create_flags(attr) & IBV_WQ_FLAGS_CVLAN_STRIPPING };
	int err = check_create(context, attr);
	struct qp_object *own = err ? null_with(err) : qp_object_create(on(context), &plan);
	struct ibv_wq *wq =
		SHOW(own, struct ibv_wq, .context = context, .wq_context = attr->wq_context,
		     .pd = attr->pd, .cq = attr->cq, .wq_num = own->object.number,
		     .handle = own->object.serial, .state = IBV_WQS_RESET, .wq_type = IBV_WQT_RQ);

	if (!wq)
		return NULL;
	wq->post_recv = post_wq_recv;
	attr->max_wr = own->cap.max_recv_wr;
	attr->max_sge = own->cap.max_recv_sge;
	return wq;
}

static int move_to(struct qp_object *wq, enum ibv_qp_state state)
{
	return qp_object_modify(wq, &(struct ibv_qp_attr){ .qp_state = state, .port_num = 1 },
				IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0), &state);
}

/* The queue may have failed by itself. */
static enum ibv_wq_state state_of(const struct qp_object *wq)
{
	uint8_t state = load_relaxed(&wq->engine.state);

	if (state == IBV_QPS_RESET)
		return IBV_WQS_RESET;
	return state == IBV_QPS_ERR ? IBV_WQS_ERR : IBV_WQS_RDY;
}

static int change_state(struct qp_object *wq, enum ibv_wq_state to)
{
	enum ibv_wq_state from = state_of(wq);

	if (to == from)
		return 0;
	if (to == IBV_WQS_RESET)
		return move_to(wq, IBV_QPS_RESET);
	if (from == IBV_WQS_RESET && to == IBV_WQS_RDY)
		return move_to(wq, IBV_QPS_INIT) ?: move_to(wq, IBV_QPS_RTR);
	if (from == IBV_WQS_RDY && to == IBV_WQS_ERR)
		return move_to(wq, IBV_QPS_ERR);
	return refuse(
		EINVAL,
		"work queue %#x: modify_wq refused: there is no transition from state %d to %d",
		wq->object.number, from, to);
}

static int modify_wq(struct ibv_wq *ibv, struct ibv_wq_attr *attr)
{
	struct qp_object *wq = to_wq(ibv);
	uint32_t mask = attr->attr_mask,
		 flags_mask = mask & IBV_WQ_ATTR_FLAGS ? attr->flags_mask : 0;
	int err = context_check_open(wq->object.context);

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
		store_relaxed(&wq->engine.strips_vlan, !!(attr->flags & flags_mask));
	ibv->state = state_of(wq);
	return 0;
}

static int check_table(const struct ibv_context *context,
		       const struct ibv_rwq_ind_table_init_attr *attr)
{
	const char *verb = "create_rwq_ind_table";
	uint64_t size = 1ULL << MIN(attr->log_ind_tbl_size, 63);
	int err = check_raw_qps(verb) ?: check_feature(verb, "RSS", LIMIT_RSS_TABLE);

	if (!err && attr->comp_mask)
		err = refuse(EOPNOTSUPP, "%s refused: unknown comp_mask", verb);
	if (!err)
		err = check_limit(verb, "the size", size, LIMIT_RSS_TABLE);
	for (uint32_t i = 0; !err && i < size; i++)
		if (!attr->ind_tbl || !attr->ind_tbl[i] || attr->ind_tbl[i]->context != context)
			err = refuse(EINVAL, "%s refused: entry %u is no work queue of its context",
				     verb, i);
	return err;
}

static struct qp_object *queue_at(const void *list, uint32_t index)
{
	return to_wq(((struct ibv_wq *const *)list)[index]);
}

static struct ibv_rwq_ind_table *create_table(struct ibv_context *context,
					      struct ibv_rwq_ind_table_init_attr *attr)
{
	if (verb_result(check_table(context, attr)))
		return NULL;

	struct rss_table *table = rss_table_create(on(context), 1U << attr->log_ind_tbl_size,
						   queue_at, attr->ind_tbl);

	return SHOW(table, struct ibv_rwq_ind_table, .context = context,
		    .ind_tbl_handle = (int)table->object.serial,
		    .ind_tbl_num = (int)table->object.serial);
}

void wq_set_ops(struct verbs_context *verbs)
{
	verbs->create_wq = create_wq;
	verbs->modify_wq = modify_wq;
	verbs->destroy_wq = destroy_wq;
	verbs->create_rwq_ind_table = create_table;
	verbs->destroy_rwq_ind_table = destroy_rwq_ind_table;
}
