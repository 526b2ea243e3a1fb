/* Keeps the objects that were destroyed last, and answers the verbs that are called on them. */
#include "verbs/check/destroyed.h"

#include <stdlib.h>

#include "verbs/contexts.h"

#define KEPT_BLOCKS 8192

static struct context graveyard = { .closing = true };

struct ibv_context *destroyed_context(void)
{
	return &graveyard.verbs.context;
}

int destroyed_check(const struct object *object, const char *action)
{
	if (object->context != &graveyard)
		return 0;
	(void)misuse(0, "%s: %s after it was destroyed", OBJECT_TEXT(object), action);
	return EINVAL;
}

int destroyed_check_context(const struct ibv_context *context)
{
	if (context != destroyed_context())
		return 0;
	(void)misuse(0, "a verb was given an object that has been destroyed");
	return EINVAL;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	*bad_wr = wr;
	return destroyed_check(&to_qp(qp)->object, "a send is posted");
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	*bad_wr = wr;
	return destroyed_check(&to_qp(qp)->object, "a receive is posted");
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	*bad_wr = wr;
	return destroyed_check(&to_wq(wq)->object, "a receive is posted");
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	*bad_wr = wr;
	return destroyed_check(&to_srq(srq)->object, "a receive is posted");
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr)
{
	*bad_wr = wr;
	return destroyed_check(&to_srq(srq)->object, "a tag is posted");
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	(void)mw, (void)bind;
	return destroyed_check(&to_qp(qp)->object, "a bind is posted");
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	return destroyed_check(&to_qp(&qp->qp_base)->object, "a send is posted");
}

static int poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	(void)num_entries, (void)wc;
	return -destroyed_check(&to_cq(cq)->object, "it is polled");
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	(void)attr;
	return destroyed_check(&to_cq(ibv_cq_ex_to_cq(cq))->object, "it is polled");
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	(void)solicited_only;
	return destroyed_check(&to_cq(cq)->object, "it is armed");
}

void destroyed_init(const struct verbs_context *opened)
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

void destroyed_keep(void *memory)
{
	static void *kept[KEPT_BLOCKS];
	static uint32_t count;

	free(atomic_swap(&kept[atomic_add(&count, 1) % KEPT_BLOCKS], memory));
}

/* These verbs are reached through the object itself, and not through its context. */
static void replace_own_verbs(struct object *object)
{
	if (object->kind == OBJECT_QP) {
		struct verbs_qp *qp = container_of(object, struct verbs_qp, object);

		qp->locks_batches = false;
		qp->ex.wr_complete = wr_complete;
	} else if (object->kind == OBJECT_CQ) {
		container_of(object, struct verbs_cq, object)->ex.start_poll = start_poll;
	} else if (object->kind == OBJECT_WQ) {
		container_of(object, struct verbs_wq, object)->ibv.post_recv = post_wq_recv;
	}
}

void destroyed_keep_object(struct object *object)
{
	void *whole = (char *)object - object->offset;
	char *origin = object->origin;

	/* Every other public struct begins with its context. */
	if (object->kind == OBJECT_FLOW)
		((struct ibv_flow *)whole)->context = destroyed_context();
	else
		*(struct ibv_context **)whole = destroyed_context();
	object->context = &graveyard;
	replace_own_verbs(object);
	destroyed_keep(whole);
	if (origin)
		destroyed_keep(origin);
}
