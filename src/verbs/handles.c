/*
 * Under --strict and --check, a destroyed handle belongs to a context whose verbs only name the
 * mistake. So the hot path needs no check of its own.
 */
#include "verbs/handles.h"

static struct verbs_device graveyard = { .own = { .closing = true, .graveyard = true } };

struct ibv_context *graveyard_context(void)
{
	return &graveyard.verbs.context;
}

#define REFUSE_POST(name, handle, request, action)                                               \
	static int name(struct ibv_##handle *queue, struct request *wr, struct request **bad_wr) \
	{                                                                                        \
		*bad_wr = wr;                                                                    \
		return object_check_alive(&to_##handle(queue)->object, action " is posted");     \
	}

REFUSE_POST(post_send, qp, ibv_send_wr, "a send")
REFUSE_POST(post_recv, qp, ibv_recv_wr, "a receive")
REFUSE_POST(post_wq_recv, wq, ibv_recv_wr, "a receive")
REFUSE_POST(post_srq_recv, srq, ibv_recv_wr, "a receive")
REFUSE_POST(post_srq_ops, srq, ibv_ops_wr, "a tag")

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	(void)mw, (void)bind;
	return object_check_alive(&to_qp(qp)->object, "a bind is posted");
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	return object_check_alive(&to_qp(&qp->qp_base)->object, "a send is posted");
}

static int poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	(void)num_entries, (void)wc;
	return -object_check_alive(&to_cq(cq)->object, "it is polled");
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	(void)attr;
	return object_check_alive(&to_cq(ibv_cq_ex_to_cq(cq))->object, "it is polled");
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	(void)solicited_only;
	return object_check_alive(&to_cq(cq)->object, "it is armed");
}

void graveyard_init(const struct verbs_context *opened)
{
	struct verbs_context *verbs = &graveyard.verbs;

	contexts_take_lock();
	if (!verbs->sz) {
		*verbs = *opened;
		verbs->context.cmd_fd = verbs->context.async_fd = -1;
		verbs->context.ops.post_send = post_send;
		verbs->context.ops.post_recv = post_recv;
		verbs->context.ops.post_srq_recv = post_srq_recv;
		verbs->context.ops.bind_mw = bind_mw;
		verbs->context.ops.poll_cq = poll_cq;
		verbs->context.ops.req_notify_cq = req_notify_cq;
		verbs->post_srq_ops = post_srq_ops;
	}
	contexts_release_lock();
}

static struct context *bury(struct object *object)
{
	void *handle = object_handle(object);

	/* Every other handle begins with its context. */
	if (object->kind == OBJECT_FLOW)
		((struct ibv_flow *)handle)->context = graveyard_context();
	else
		*(struct ibv_context **)handle = graveyard_context();
	/* These verbs are reached through the handle itself, and not through its context. */
	if (object->kind == OBJECT_QP) {
		to_qp(handle)->locks_batches = false;
		((struct ibv_qp_ex *)handle)->wr_complete = wr_complete;
	} else if (object->kind == OBJECT_CQ) {
		((struct ibv_cq_ex *)handle)->start_poll = start_poll;
	} else if (object->kind == OBJECT_WQ) {
		((struct ibv_wq *)handle)->post_recv = post_wq_recv;
	}
	return &graveyard.own;
}

#define KIND(call, name)                                                  \
	{                                                                 \
		.verb = #call, .room = offsetof(struct verbs_##name, own) \
	}

const struct front_end verbs_front_end = {
	.kinds = {
		[OBJECT_FLOW] = KIND(ibv_create_flow, flow),
		[OBJECT_COUNTERS] = KIND(ibv_create_counters, counters),
		[OBJECT_QP] = KIND(ibv_create_qp, qp),
		[OBJECT_RSS_TABLE] = KIND(ibv_create_rwq_ind_table, rwq_ind_table),
		[OBJECT_WQ] = KIND(ibv_create_wq, wq),
		[OBJECT_MW] = KIND(ibv_alloc_mw, mw),
		[OBJECT_AH] = KIND(ibv_create_ah, ah),
		[OBJECT_SRQ] = KIND(ibv_create_srq, srq),
		[OBJECT_XRCD] = KIND(ibv_open_xrcd, xrcd),
		[OBJECT_MR] = KIND(ibv_reg_mr, mr),
		[OBJECT_CQ] = KIND(ibv_create_cq, cq),
		[OBJECT_DM] = KIND(ibv_alloc_dm, dm),
		[OBJECT_PARENT_DOMAIN] = KIND(ibv_alloc_parent_domain, pd),
		[OBJECT_TD] = KIND(ibv_alloc_td, td),
		[OBJECT_PD] = KIND(ibv_alloc_pd, pd),
	},
	.bury = bury,
};
