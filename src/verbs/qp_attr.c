/* Checks the masks and flags of each type of QP, and translates them. */
#include "verbs/qp_attr.h"

#include "objects/qp.h"
#include "objects/qp_limits.h"
#include "verbs/send.h"

#define KNOWN_MASK                                                                               \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | \
	 IBV_QP_INIT_ATTR_MAX_TSO_HEADER)
#define RSS_MASK (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)

/* The first that has this type, or QP_KINDS. The portable verbs have no DC. */
static enum qp_kind kind_of(enum ibv_qp_type type)
{
	enum qp_kind kind = 0;

	while (kind < QP_KINDS && (qp_types[kind] != type || kind_is_dc(kind)))
		kind++;
	return kind;
}

static uint32_t create_flags(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0;
}

static int check_send_ops(enum qp_kind kind, uint64_t unknown)
{
	if (!device_limit(LIMIT_EXTENDED_QPS))
		return refuse_lacking("create_qp", "ibv_wr_*() calls", LIMIT_EXTENDED_QPS);

	uint32_t lacking = lacking_ops() | provider()->lacking_batch_ops;

	for (int op = 0; op < WQE_OPS; op++) {
		if (unknown & send_ops[op].ex_flag && lacking >> op & 1)
			return refuse_lacking("create_qp", send_ops[op].name, LIMIT_FLAGS);
		if (ops_of_kind(kind) >> op & 1)
			unknown &= ~send_ops[op].ex_flag;
	}
	return unknown ? refuse(EOPNOTSUPP,
				"create_qp refused: this type has no send_ops_flags %#llx",
				(unsigned long long)unknown)
		       : 0;
}

static int check_extensions(enum qp_kind kind, const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t unknown =
		attr->comp_mask & ~KNOWN_MASK & ~(kind == QP_XRC_SEND ? IBV_QP_INIT_ATTR_XRCD : 0);

	if (unknown)
		return refuse(EOPNOTSUPP, "create_qp refused: comp_mask %#x is not supported",
			      unknown);
	if (create_flags(attr) && provider()->lacks_create_flags)
		return refuse_lacking("create_qp", "create_flags", LIMIT_FLAGS);
	if (create_flags(attr) &
	    ~(kind == QP_RAW ? IBV_QP_CREATE_CVLAN_STRIPPING : IBV_QP_CREATE_BLOCK_SELF_MCAST_LB))
		return refuse(EOPNOTSUPP, "create_qp refused: create_flags %#x are not supported",
			      attr->create_flags);
	return attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
		       ? check_send_ops(kind, attr->send_ops_flags)
		       : 0;
}

static void plan_queues(struct qp_plan *plan, const struct ibv_qp_init_attr_ex *attr)
{
	plan->pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? to_pd(attr->pd) : NULL;
	plan->send_cq = to_cq(attr->send_cq);
	plan->cap = attr->cap;
	plan->max_tso_header =
		attr->comp_mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER ? attr->max_tso_header : 0;
	plan->lists_ops = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	plan->send_ops_flags = plan->lists_ops ? attr->send_ops_flags : 0;
	plan->signals_all = attr->sq_sig_all;
	plan->strips_vlan = create_flags(attr) & IBV_QP_CREATE_CVLAN_STRIPPING;
	plan->blocks_own_multicast = create_flags(attr) & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	/* As in Linux, an XRC sender passes over all that is for receiving. */
	if (plan->kind == QP_XRC_SEND) {
		plan->cap.max_recv_wr = plan->cap.max_recv_sge = 0;
		return;
	}
	plan->recv_cq = to_cq(attr->recv_cq);
	plan->srq = to_srq(attr->srq);
	/* A raw packet QP that only sends needs no receive CQ. */
	if (plan->kind == QP_RAW && !plan->recv_cq && !plan->cap.max_recv_wr && !plan->srq)
		plan->recv_cq = plan->send_cq;
}

static int check_hash(const struct ibv_rx_hash_conf *hash)
{
	uint64_t fields = hash->rx_hash_fields_mask;

	if (hash->rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ || fields & ~(uint64_t)RSS_FIELDS)
		return refuse(
			EOPNOTSUPP,
			"create_qp refused: RSS has only the Toeplitz hash, of the outer addresses and ports");
	if (hash->rx_hash_key_len != RSS_KEY_SIZE || !hash->rx_hash_key)
		return refuse(EINVAL, "create_qp refused: an RSS key has %d bytes", RSS_KEY_SIZE);
	if ((fields & RSS_IPV4 && fields & RSS_IPV6) || (fields & RSS_TCP && fields & RSS_UDP))
		return mistake(
			EINVAL,
			"create_qp: an RSS QP hashes both IPv4 and IPv6, or both TCP and UDP");
	return 0;
}

static int plan_rss(struct qp_plan *plan, const struct ibv_context *context,
		    const struct ibv_qp_init_attr_ex *attr)
{
	int err = check_raw_qps("create_qp");

	if (err)
		return err;
	if (attr->qp_type != IBV_QPT_RAW_PACKET ||
	    attr->comp_mask & ~(RSS_MASK | IBV_QP_INIT_ATTR_CREATE_FLAGS) || create_flags(attr))
		return refuse(
			EOPNOTSUPP,
			"create_qp refused: RSS is for a raw packet QP without other options");
	if (~attr->comp_mask & RSS_MASK || !attr->pd || attr->pd->context != context ||
	    !attr->rwq_ind_tbl || attr->rwq_ind_tbl->context != context)
		return refuse(
			EINVAL,
			"create_qp refused: an RSS QP needs a hash, and a PD and a table of its context");
	if (attr->send_cq || attr->recv_cq || attr->srq || attr->cap.max_send_wr ||
	    attr->cap.max_recv_wr)
		return refuse(EINVAL,
			      "create_qp refused: an RSS QP has no queues and no CQs of its own");
	plan->kind = QP_RSS;
	plan->pd = to_pd(attr->pd);
	plan->rss.table = to_rwq_ind_table(attr->rwq_ind_tbl);
	plan->rss.fields = (uint32_t)attr->rx_hash_conf.rx_hash_fields_mask;
	plan->rss.secret = attr->rx_hash_conf.rx_hash_key;
	return check_hash(&attr->rx_hash_conf);
}

int plan_from_attr(struct qp_plan *plan, const struct ibv_context *context,
		   const struct ibv_qp_init_attr_ex *attr)
{
	*plan = (struct qp_plan){ .kind = kind_of(attr->qp_type) };
	if (attr->comp_mask & (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH))
		return plan_rss(plan, context, attr);
	if (plan->kind == QP_KINDS)
		return refuse(attr->qp_type < IBV_QPT_RC ? EINVAL : EOPNOTSUPP,
			      "create_qp refused: type %d is not supported", attr->qp_type);
	if (plan->kind == QP_XRC_RECV) {
		plan->xrc.domain =
			attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? to_xrcd(attr->xrcd) : NULL;
		return 0;
	}
	plan_queues(plan, attr);
	return check_extensions(plan->kind, attr);
}
