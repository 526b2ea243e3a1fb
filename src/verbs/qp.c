/* A QP's verbs, other than posting. */
#include <infiniband/urnicdv.h>

#include "base/identity.h"
#include "objects/multicast.h"
#include "objects/qp.h"
#include "verbs/ops.h"
#include "verbs/qp.h"
#include "verbs/qp_attr.h"

struct ibv_qp *verbs_create_qp(struct ibv_context *context, const struct qp_plan *plan,
			       void *qp_context, struct ibv_pd *pd)
{
	struct verbs_qp draft = { .ibv = { .context = context,
					   .qp_context = qp_context,
					   .pd = pd,
					   .send_cq = handle_of(plan->send_cq),
					   .recv_cq = handle_of(plan->recv_cq),
					   .srq = handle_of(plan->srq),
					   .state = IBV_QPS_RESET,
					   .qp_type = qp_types[plan->kind] },
				  .batch.send_ops_flags = plan->send_ops_flags };
	struct builder builder = { .front = &verbs_front_end,
				   .context = to_context(context),
				   .draft = &draft };
	struct qp_object *own = qp_object_create(builder, plan);
	struct verbs_qp *qp = handle_of(own);

	if (!qp)
		return NULL;
	qp->ibv.handle = own->object.serial;
	qp->ibv.qp_num = own->object.number;
	if (plan->lists_ops) {
		own->locks_batches = !plan->pd->td || wary();
		batch_set_qp_ops(qp);
	}
	return &qp->ibv;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct qp_plan plan;

	if (verb_result(plan_from_attr(&plan, context, attr)))
		return NULL;

	struct ibv_qp *qp =
		verbs_create_qp(context, &plan, attr->qp_context,
				attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL);

	if (qp && plan.send_cq)
		attr->cap = to_qp(qp)->cap;
	return qp;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };

	/* The extended attributes begin with the plain ones. */
	memcpy(&extended, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));

	struct ibv_qp *qp = create_qp_ex(pd->context, &extended);

	attr->cap = extended.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	uint32_t mask = attr->comp_mask;

	if (verb_result(check_feature("open_qp", "way to open another's QP", LIMIT_IMPORT)))
		return NULL;
	if (mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return refuse_null(EOPNOTSUPP, "open_qp refused: unknown comp_mask");
	if (~mask & (IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE) ||
	    attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse_null(
			EINVAL,
			"open_qp refused: it needs a number, a domain, and the type IBV_QPT_XRC_RECV");

	struct qp_plan plan = {
		.kind = QP_XRC_RECV,
		.xrc = { .domain = to_xrcd(attr->xrcd), .exists = true, .number = attr->qp_num }
	};

	return verbs_create_qp(context, &plan,
			       mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL, NULL);
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return verb_result(injected_failure(TARGET_DESTROY_QP)
				   ?: object_destroy(&to_qp(qp)->object));
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	struct ibv_qp_ex *ex = container_of(qp, struct ibv_qp_ex, qp_base);

	return ex->wr_start ? ex : NULL;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	return verb_result(qp_object_modify(to_qp(qp), attr, (unsigned int)attr_mask, &qp->state));
}

static int modify_rate_limit(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr)
{
	return verb_result(qp_object_limit_rate(to_qp(qp), attr));
}

/* The flush is over when the modification returns, so no marker request has to fit in the queue. */
EXPORT int urnicdv_drain_sq(struct ibv_qp *qp)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}

EXPORT int urnicdv_drain_rq(struct ibv_qp *qp)
{
	return urnicdv_drain_sq(qp);
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			struct ibv_qp_init_attr *init_attr)
{
	int err = qp_object_query(to_qp(qp), attr);

	if (err)
		return verb_result(err);
	if (attr_mask & IBV_QP_STATE)
		store_relaxed(&qp->state, attr->qp_state);
	if (init_attr)
		*init_attr = (struct ibv_qp_init_attr){ .qp_context = qp->qp_context,
							.send_cq = qp->send_cq,
							.recv_cq = qp->recv_cq,
							.srq = qp->srq,
							.cap = attr->cap,
							.qp_type = qp->qp_type,
							.sq_sig_all = !!to_qp(qp)->always_flags };
	return 0;
}

/* Only a message's last bytes are sure to land last, which is less than this verb asks. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	(void)qp;
	(void)op;
	(void)flags;
	return 0;
}

EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct in6_addr group = gid_from_bytes(gid);

	(void)lid;
	return verb_result(multicast_attach(to_qp(qp), &group));
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct in6_addr group = gid_from_bytes(gid);

	(void)lid;
	return verb_result(multicast_detach(to_qp(qp), &group));
}

/*
 * Enhanced connection establishment: two QPs agree on options of their vendor's. urnic defines no
 * option yet, so they agree on none.
 */
EXPORT int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	int err = context_check_present(to_context(qp->context));

	if (err)
		return verb_result(err);
	/* librdmacm asks this of every QP, and does without. So --explain says nothing. */
	if (!device_limit(LIMIT_ECE))
		return verb_result(EOPNOTSUPP);
	*ece = (struct ibv_ece){ .vendor_id = VENDOR_ID };
	return 0;
}

EXPORT int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	if (device_limit(LIMIT_ECE) && ece->vendor_id != VENDOR_ID)
		return verb_result(refuse(
			EINVAL,
			"QP %#x: set_ece refused: the options are those of vendor %#x, and the device's is %#x",
			qp->qp_num, ece->vendor_id, VENDOR_ID));
	if (device_limit(LIMIT_ECE) && ece->comp_mask)
		return verb_result(
			refuse(EINVAL, "QP %#x: ECE refused: unknown comp_mask", qp->qp_num));
	return ibv_query_ece(qp, ece);
}

void qp_set_ops(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
	verbs->modify_qp_rate_limit = modify_rate_limit;
}
