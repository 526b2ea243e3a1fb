/* The table of QP transitions, and the checks of each attribute. */
#include "engine/transitions.h"

#include "base/log.h"

#define STATES (IBV_QPS_ERR + 1)

#define PORT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define MIGRATION (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define RETRIES (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY)
#define RIGHTS (IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY)
#define RUNNING (IBV_QP_CUR_STATE | RIGHTS | MIGRATION | IBV_QP_MIN_RNR_TIMER | IBV_QP_RATE_LIMIT)

#define RELIABLE_ONLY \
	(RETRIES | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)

#define deny(qp, to, err, format, ...)                                                          \
	refuse(err, "QP %#x: modify_qp %s->%s: " format, (qp)->qpn, qp_state_name((qp)->state), \
	       qp_state_name(to), ##__VA_ARGS__)

/* For all kinds at once: an attribute that a kind lacks is neither needed nor allowed. */
struct transition {
	bool exists;
	unsigned int needed, optional;
};

static const struct transition transitions[STATES][STATES] = {
	[IBV_QPS_RESET][IBV_QPS_INIT] = { true, PORT | RIGHTS, 0 },
	[IBV_QPS_INIT][IBV_QPS_INIT] = { true, 0, PORT | RIGHTS },
	[IBV_QPS_INIT][IBV_QPS_RTR] = { true,
					IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
						IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
						IBV_QP_MIN_RNR_TIMER,
					IBV_QP_ALT_PATH | RIGHTS | IBV_QP_PKEY_INDEX },
	[IBV_QPS_RTR][IBV_QPS_RTS] = { true, IBV_QP_SQ_PSN | RETRIES | IBV_QP_MAX_QP_RD_ATOMIC,
				       RUNNING },
	[IBV_QPS_RTS][IBV_QPS_RTS] = { true, 0, RUNNING },
	[IBV_QPS_RTS][IBV_QPS_SQD] = { true, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	[IBV_QPS_SQD][IBV_QPS_RTS] = { true, 0, RUNNING },
	[IBV_QPS_SQD][IBV_QPS_SQD] = { true, 0,
				       PORT | RIGHTS | MIGRATION | RELIABLE_ONLY | IBV_QP_AV },
	[IBV_QPS_SQE][IBV_QPS_RTS] = { true, 0, IBV_QP_CUR_STATE | RIGHTS },
};

const char *qp_state_name(enum ibv_qp_state state)
{
	static const char *const names[STATES] = { "RESET", "INIT", "RTR", "RTS",
						   "SQD",   "SQE",  "ERR" };

	return (unsigned int)state < STATES ? names[state] : "an unknown state";
}

/* Names the lowest attribute in the mask. */
static const char *attribute_name(unsigned int mask)
{
	static const char *const names[] = {
		"STATE",
		"CUR_STATE",
		"EN_SQD_ASYNC_NOTIFY",
		"ACCESS_FLAGS",
		"PKEY_INDEX",
		"PORT",
		"QKEY",
		"AV",
		"PATH_MTU",
		"TIMEOUT",
		"RETRY_CNT",
		"RNR_RETRY",
		"RQ_PSN",
		"MAX_QP_RD_ATOMIC",
		"ALT_PATH",
		"MIN_RNR_TIMER",
		"SQ_PSN",
		"MAX_DEST_RD_ATOMIC",
		"PATH_MIG_STATE",
		"CAP",
		"DEST_QPN",
	};
	unsigned int bit = (unsigned int)__builtin_ctz(mask);

	if (bit < ARRAY_SIZE(names))
		return names[bit];
	return 1U << bit == IBV_QP_RATE_LIMIT ? "RATE_LIMIT" : "(unknown bit)";
}

static int check_mask(const struct qp_standing *qp, enum ibv_qp_state to, unsigned int mask)
{
	static const struct transition always = { .exists = true };

	if ((unsigned int)to >= STATES)
		return deny(qp, to, EINVAL, "there is no state %d", to);

	const struct transition *rule =
		to == IBV_QPS_RESET || to == IBV_QPS_ERR ? &always : &transitions[qp->state][to];
	unsigned int missing = rule->needed & qp_kinds[qp->kind].attributes & ~mask;
	unsigned int extra =
		mask &
		~(((rule->needed | rule->optional) & qp_kinds[qp->kind].attributes) | IBV_QP_STATE);

	if (!rule->exists || (qp->kind == QP_DC_TARGET && to == IBV_QPS_RTS))
		return deny(qp, to, EINVAL, "there is no such transition");
	if (missing)
		return deny(qp, to, EINVAL, "IBV_QP_%s is missing", attribute_name(missing));
	if (extra)
		return deny(qp, to, EINVAL, "IBV_QP_%s is not allowed here", attribute_name(extra));
	if (qp->draining && rule != &always)
		return deny(qp, to, EINVAL, "the send queue is still draining");
	return 0;
}

/* Only what Linux checks. A card ignores access flags that it does not know. */
static int check_values(const struct qp_standing *qp, enum ibv_qp_state to,
			const struct ibv_qp_attr *attr, unsigned int mask)
{
	const struct {
		unsigned int attribute, value, low, high;
	} ranges[] = {
		{ IBV_QP_CUR_STATE, attr->cur_qp_state, qp->state, qp->state },
		{ IBV_QP_PKEY_INDEX, attr->pkey_index, 0, qp->in_subnet ? MAX_PKEYS - 1 : 0 },
		{ IBV_QP_PORT, attr->port_num, 1, 1 },
		{ IBV_QP_PATH_MTU, attr->path_mtu, IBV_MTU_256, IBV_MTU_4096 },
		{ IBV_QP_TIMEOUT, attr->timeout, 0, 31 },
		{ IBV_QP_MAX_QP_RD_ATOMIC, attr->max_rd_atomic, 0, MAX_RD_ATOMIC },
		{ IBV_QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic, 0, MAX_RD_ATOMIC },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		if (mask & ranges[i].attribute &&
		    (ranges[i].value < ranges[i].low || ranges[i].value > ranges[i].high))
			return deny(qp, to, EINVAL, "IBV_QP_%s is %u, outside %u to %u",
				    attribute_name(ranges[i].attribute), ranges[i].value,
				    ranges[i].low, ranges[i].high);
	return 0;
}

static int check_migration(const struct qp_standing *qp, enum ibv_qp_state to,
			   const struct ibv_qp_attr *attr, unsigned int mask)
{
	bool arms = mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state != IBV_MIG_MIGRATED;

	if (!arms && !(mask & IBV_QP_ALT_PATH))
		return 0;
	if (!qp->in_subnet || (qp->kind != QP_RC && qp->kind != QP_UC))
		return deny(qp, to, EOPNOTSUPP,
			    "path migration is only for RC and UC in an InfiniBand lab");
	if (arms && (unsigned int)attr->path_mig_state > IBV_MIG_ARMED)
		return deny(qp, to, EINVAL, "there is no path_mig_state %d", attr->path_mig_state);
	if (!(mask & IBV_QP_ALT_PATH))
		return qp->has_alternate ? 0
					 : deny(qp, to, EINVAL, "it has no alternate path to arm");
	if (attr->alt_port_num != 1 || attr->alt_pkey_index >= MAX_PKEYS || attr->alt_timeout > 31)
		return deny(qp, to, EINVAL,
			    "its alt_port_num, alt_pkey_index or alt_timeout is out of range");
	return 0;
}

int qp_check_modify(const struct qp_standing *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
	enum ibv_qp_state to = qp_target(qp->state, attr, mask);

	return check_mask(qp, to, mask) ?: check_values(qp, to, attr, mask) ?: check_migration(qp, to, attr, mask);
}
