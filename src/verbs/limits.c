/* Compares requests with the card's figures, and says whose they are. */
#include "verbs/limits.h"

#include <inttypes.h>

#include "base/log.h"
#include "queue/wqe.h"

/*
 * A ConnectX gives every entry of a send queue the size of the largest request, in blocks. That is
 * the headers of a window's bind, or of a datagram, and then the scatter list or the inline data.
 */
#define BLOCK_BYTES 64
#define CONNECTED_HEADER_BYTES 192
#define DATAGRAM_HEADER_BYTES 64
#define INLINE_HEADER_BYTES 4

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
	if (!settings_get()->raw)
		return refuse(EOPNOTSUPP, "%s refused: raw packet QPs need --netdev IF --raw",
			      verb);
	return check_feature(verb, "raw packet QPs", LIMIT_RAW_QPS);
}

static int check_budget(enum ibv_qp_type type, const struct ibv_qp_cap *cap)
{
	const struct model *model = &settings_get()->model;
	uint64_t data = MAX(cap->max_send_sge * sizeof(struct ibv_sge),
			    cap->max_inline_data ? cap->max_inline_data + INLINE_HEADER_BYTES : 0);
	uint64_t headers = type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_XRC_SEND
				   ? CONNECTED_HEADER_BYTES
				   : DATAGRAM_HEADER_BYTES;
	uint64_t entry = align_up(headers + data, BLOCK_BYTES);

	if (!model->send_queue_bytes || entry * cap->max_send_wr <= model->send_queue_bytes)
		return 0;
	return refuse(
		ENOMEM,
		"create_qp refused: max_send_wr is %u; with max_send_sge %u and max_inline_data %u, %s allows %" PRIu64,
		cap->max_send_wr, cap->max_send_sge, cap->max_inline_data, model->title,
		model->send_queue_bytes / entry);
}

int check_qp_limits(enum ibv_qp_type type, const struct ibv_qp_cap *cap, bool has_srq)
{
	const struct {
		const char *name;
		uint32_t value;
		enum limit limit;
	} sizes[] = {
		{ "max_send_wr", cap->max_send_wr, LIMIT_QP_WR },
		{ "max_send_sge", cap->max_send_sge, LIMIT_SGE },
		{ "max_inline_data", cap->max_inline_data, LIMIT_INLINE },
		{ "max_recv_wr", has_srq ? 0 : cap->max_recv_wr, LIMIT_QP_WR },
		{ "max_recv_sge", has_srq ? 0 : cap->max_recv_sge, LIMIT_SGE },
	};
	int err = 0;

	if (type == IBV_QPT_UC)
		err = check_feature("create_qp", "UC QPs", LIMIT_UC);
	if (type == IBV_QPT_RAW_PACKET)
		err = check_feature("create_qp", "raw packet QPs", LIMIT_RAW_QPS);
	for (size_t i = 0; i < ARRAY_SIZE(sizes) && !err; i++)
		err = check_limit("create_qp", sizes[i].name, sizes[i].value, sizes[i].limit);
	return err ?: check_budget(type, cap);
}

uint16_t lacking_ops(void)
{
	uint16_t ops = 0;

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
