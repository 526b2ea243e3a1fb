/* Checks the plan of a new QP, and says whose limit it exceeds. */
#include "objects/qp_limits.h"

#include "objects/providers/provider.h"

bool has_ip_offload(enum qp_kind kind)
{
	return kind_has_frames(kind) ||
	       (kind == QP_UD && device_limit(LIMIT_FLAGS) & IBV_DEVICE_UD_IP_CSUM);
}

uint32_t lacking_ops(void)
{
	uint32_t ops = provider()->lacking_ops;

	if (!device_limit(LIMIT_ATOMICS))
		ops |= 1 << WQE_COMPARE_SWAP | 1 << WQE_FETCH_ADD;
	if (!device_limit(LIMIT_ATOMIC_WRITE))
		ops |= 1 << WQE_ATOMIC_WRITE;
	if (!device_limit(LIMIT_FLUSH))
		ops |= 1 << WQE_FLUSH;
	if (!device_limit(LIMIT_MW))
		ops |= 1 << WQE_BIND;
	if (!(device_limit(LIMIT_FLAGS) & IBV_DEVICE_MEM_MGT_EXTENSIONS))
		ops |= 1 << WQE_SEND_INV | 1 << WQE_INVALIDATE | 1 << WQE_REGISTER;
	return ops;
}

uint32_t ops_of_kind(enum qp_kind kind)
{
	return qp_kinds[kind].ops & ~lacking_ops() & ~(has_ip_offload(kind) ? 0 : 1 << WQE_TSO);
}

static int check_kind(const struct qp_plan *plan)
{
	if (kind_has_frames(plan->kind) && check_raw_qps("create_qp"))
		return EOPNOTSUPP;
	if (plan->kind == QP_XRC_SEND && check_xrc("create_qp"))
		return EOPNOTSUPP;
	if (plan->max_tso_header > (has_ip_offload(plan->kind) ? MAX_TSO_HEADER : 0))
		return refuse(
			has_ip_offload(plan->kind) ? EINVAL : EOPNOTSUPP,
			"create_qp refused: only the types in tso_caps have TSO, with headers of up to %d bytes",
			MAX_TSO_HEADER);
	return 0;
}

static int check_parts(const struct context *context, const struct qp_plan *plan)
{
	const struct object *parts[] = { OBJECT_OF(plan->pd), OBJECT_OF(plan->send_cq),
					 OBJECT_OF(plan->recv_cq), OBJECT_OF(plan->srq) };
	bool receives = !kind_only_sends(plan->kind) && plan->kind != QP_RSS, foreign = false;

	if (!plan->pd || (qp_kinds[plan->kind].ops && !plan->send_cq) ||
	    (receives && !plan->recv_cq))
		return refuse(EINVAL,
			      "create_qp refused: it needs a PD, a send CQ and a receive CQ");
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		if (parts[i] && context_check_alive(parts[i]->context))
			return EINVAL;
		foreign |= parts[i] && parts[i]->context != context;
	}
	if (foreign)
		return refuse(EINVAL,
			      "create_qp refused: its PD, CQs and SRQ are not all of one context");
	if (plan->srq && plan->srq->type == IBV_SRQT_XRC)
		return refuse(EINVAL, "create_qp refused: an XRC SRQ belongs to no QP");
	if (plan->kind == QP_DC_TARGET && !plan->srq)
		return refuse(EINVAL, "create_qp refused: a DC target needs an SRQ");
	if (plan_matches_tags(plan) && plan->kind != QP_RC)
		return refuse(EINVAL,
			      "create_qp refused: only an RC QP can use a tag matching SRQ");
	return 0;
}

static int check_inline(const struct qp_plan *plan)
{
	if (plan->cap.max_inline_data <= provider_most_inline(plan))
		return 0;
	/* libfabric finds the limit by trying QPs of this shape, so it expects to be refused. */
	if (plan->signals_all && plan->send_cq && plan->send_cq->asked == 1)
		return EINVAL;
	return refuse(EINVAL, "create_qp refused: max_inline_data is %u; %s allows %u",
		      plan->cap.max_inline_data, device_limit_source(LIMIT_INLINE),
		      provider_most_inline(plan));
}

static int check_budget(const struct qp_plan *plan)
{
	const struct ibv_qp_cap *cap = &plan->cap;
	uint32_t most = provider()->most_sends ? provider()->most_sends(plan) : UINT32_MAX;

	if (cap->max_send_wr <= most)
		return 0;
	return refuse(
		EINVAL,
		"create_qp refused: max_send_wr is %u; with max_send_sge %u and max_inline_data %u, %s allows %u",
		cap->max_send_wr, cap->max_send_sge, cap->max_inline_data,
		settings_get()->model.title, most);
}

static int check_sizes(const struct qp_plan *plan)
{
	const struct ibv_qp_cap *cap = &plan->cap;
	int err = 0;

	if (plan->kind == QP_UC)
		err = check_feature("create_qp", "UC QPs", LIMIT_UC);
	if (plan->kind == QP_UD)
		err = check_feature("create_qp", "UD QPs", LIMIT_UD);
	if (!err)
		err = check_limit("create_qp", "max_send_wr", cap->max_send_wr, LIMIT_QP_WR)
			      ?: check_limit("create_qp", "max_send_sge", cap->max_send_sge,
					     LIMIT_SGE);
	if (!err && !plan->srq)
		err = check_limit("create_qp", "max_recv_wr", cap->max_recv_wr, LIMIT_QP_WR)
			      ?: check_limit("create_qp", "max_recv_sge", cap->max_recv_sge,
					     LIMIT_SGE);
	return err ?: check_inline(plan) ?: check_budget(plan);
}

int qp_check_plan(const struct context *context, const struct qp_plan *plan)
{
	if (plan->kind == QP_XRC_RECV)
		return xrcd_check(plan->xrc.exists ? "open_qp" : "create_qp", context,
				  plan->xrc.domain);
	return check_kind(plan) ?: check_parts(context, plan) ?: check_sizes(plan);
}
