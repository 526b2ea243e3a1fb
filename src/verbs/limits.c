/* Compares requests with the card's figures, and says whose they are. */
#include "verbs/limits.h"

#include <inttypes.h>

#include "base/log.h"
#include "verbs/providers/provider.h"

int check_limit(const char *verb, const char *name, uint64_t value, enum limit limit)
{
	if (value <= device_limit(limit))
		return 0;
	return refuse(EINVAL, "%s refused: %s is %" PRIu64 "; %s allows %" PRIu64, verb, name,
		      value, device_limit_source(limit), device_limit(limit));
}

int refuse_lacking(const char *verb, const char *feature, enum limit limit)
{
	return refuse(EOPNOTSUPP, "%s refused: %s has no %s", verb, device_limit_source(limit),
		      feature);
}

int check_raw_qps(const char *verb)
{
	if (!device_limit(LIMIT_RAW_QPS))
		return refuse_lacking(verb, "raw packet QPs", LIMIT_RAW_QPS);
	if (!settings_get()->raw)
		return refuse(EOPNOTSUPP, "%s refused: raw packet QPs need --netdev IF --raw",
			      verb);
	return 0;
}

static int check_inline(const struct ibv_qp_init_attr_ex *attr)
{
	if (attr->cap.max_inline_data <= provider_most_inline(attr))
		return 0;
	return refuse(EINVAL, "create_qp refused: max_inline_data is %u; %s allows %u",
		      attr->cap.max_inline_data, device_limit_source(LIMIT_INLINE),
		      provider_most_inline(attr));
}

static int check_budget(const struct ibv_qp_init_attr_ex *attr)
{
	const struct ibv_qp_cap *cap = &attr->cap;
	uint32_t most = provider()->most_sends ? provider()->most_sends(attr) : UINT32_MAX;

	if (cap->max_send_wr <= most)
		return 0;
	return refuse(
		EINVAL,
		"create_qp refused: max_send_wr is %u; with max_send_sge %u and max_inline_data %u, %s allows %u",
		cap->max_send_wr, cap->max_send_sge, cap->max_inline_data,
		settings_get()->model.title, most);
}

int check_qp_limits(const struct ibv_qp_init_attr_ex *attr)
{
	const struct ibv_qp_cap *cap = &attr->cap;
	enum ibv_qp_type type = attr->qp_type;
	bool has_srq = attr->srq;
	const struct {
		const char *name;
		uint32_t value;
		enum limit limit;
	} sizes[] = {
		{ "max_send_wr", cap->max_send_wr, LIMIT_QP_WR },
		{ "max_send_sge", cap->max_send_sge, LIMIT_SGE },
		{ "max_recv_wr", has_srq ? 0 : cap->max_recv_wr, LIMIT_QP_WR },
		{ "max_recv_sge", has_srq ? 0 : cap->max_recv_sge, LIMIT_SGE },
	};
	int err = 0;

	if (type == IBV_QPT_UC)
		err = check_feature("create_qp", "UC QPs", LIMIT_UC);
	if (type == IBV_QPT_UD)
		err = check_feature("create_qp", "UD QPs", LIMIT_UD);
	for (size_t i = 0; i < ARRAY_SIZE(sizes) && !err; i++)
		err = check_limit("create_qp", sizes[i].name, sizes[i].value, sizes[i].limit);
	return err ?: check_inline(attr) ?: check_budget(attr);
}

uint16_t lacking_ops(void)
{
	uint16_t ops = provider()->lacking_ops;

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
