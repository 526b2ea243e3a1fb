/* Finding, opening and querying the device. */
#include <infiniband/urnicdv.h>

#include "mlx5/front.h"

#define MOST_COMPRESSED 64
/* Ticks times `mult` must fit in 64 bits. Its rounding costs a microsecond in CLOCK_INFO_LASTS. */
#define CLOCK_BITS 41
#define CLOCK_SHIFT 20
#define CLOCK_INFO_LASTS SECOND

/* Sets a field if the program has asked for its group. Yields the group's bit then. */
#define GIVE(attr, group, field, ...)                                           \
	((attr)->comp_mask & MLX5DV_CONTEXT_MASK_##group                        \
		 ? ((attr)->field = (__typeof__((attr)->field)){ __VA_ARGS__ }, \
		    MLX5DV_CONTEXT_MASK_##group)                                \
		 : 0)
/* For a feature that the card lacks. */
#define CLEAR(attr, group, field) GIVE(attr, group, field, 0)

/* What follows crypto_caps in headers that are newer than ours, and its bits in comp_mask. */
struct newer_fields {
	uint64_t max_dc_rd_atom, max_dc_init_rd_atom;
	uint32_t reg_c0[2];
	uint32_t out_of_order_receives[5]; /* for each type of QP */
};
#define MASK_DC_DEPTHS (1 << 14)
#define MASK_OUT_OF_ORDER (1 << 16)

EXPORT bool mlx5dv_is_supported(struct ibv_device *device)
{
	return settings_get() && settings_get()->mlx5dv && urnicdv_is_supported(device);
}

/* Every context has DevX, as those of today's libmlx5 have. */
EXPORT struct ibv_context *mlx5dv_open_device(struct ibv_device *device,
					      struct mlx5dv_context_attr *attr)
{
	/* UCX asks this of every device, so it is nothing to explain. */
	if (!mlx5dv_is_supported(device))
		return null_with(EOPNOTSUPP);
	if (attr && (attr->comp_mask || attr->flags & ~MLX5DV_CONTEXT_FLAGS_DEVX))
		return refuse_null(EINVAL,
				   "mlx5dv_open_device refused: unknown flags or comp_mask");
	return ibv_open_device(device);
}

/* `asked` is the program's comp_mask. Returns the groups that it has filled in. */
static uint64_t describe_newer(struct mlx5dv_context *attr, uint64_t asked)
{
	struct newer_fields *newer =
		(void *)align_up((uintptr_t)(&attr->crypto_caps + 1), sizeof(uint64_t));
	uint32_t receives = (uint32_t)device_limit(LIMIT_QP_WR);

	if (asked & MASK_DC_DEPTHS)
		newer->max_dc_rd_atom = newer->max_dc_init_rd_atom = DC_READ_DEPTH;
	for (size_t i = 0;
	     i < ARRAY_SIZE(newer->out_of_order_receives) && asked & MASK_OUT_OF_ORDER; i++)
		newer->out_of_order_receives[i] = receives;
	return asked & (MASK_DC_DEPTHS | MASK_OUT_OF_ORDER);
}

/* The program's struct may be older than ours, so only what it asks for is written. */
EXPORT int mlx5dv_query_device(struct ibv_context *context, struct mlx5dv_context *attr)
{
	int err = direct_check(__func__, context);

	if (err)
		return verb_result(err);
	attr->version = 0;
	attr->flags = MLX5DV_CONTEXT_FLAGS_CQE_V1 | MLX5DV_CONTEXT_FLAGS_CQE_128B_COMP |
		      MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD;
	attr->comp_mask =
		CLEAR(attr, SWP, sw_parsing_caps) | CLEAR(attr, STRIDING_RQ, striding_rq_caps) |
		CLEAR(attr, TUNNEL_OFFLOADS, tunnel_offloads_caps) |
		CLEAR(attr, FLOW_ACTION_FLAGS, flow_action_flags) |
		CLEAR(attr, NUM_LAG_PORTS, num_lag_ports) |
		CLEAR(attr, SIGNATURE_OFFLOAD, sig_caps) |
		GIVE(attr, CQE_COMPRESION, cqe_comp_caps, .max_num = MOST_COMPRESSED,
		     .supported_format = COMPRESSED_FORMATS) |
		GIVE(attr, DC_ODP_CAPS, dc_odp_caps,
		     (uint32_t)device_limit(LIMIT_RC_ODP) & ~IBV_ODP_SUPPORT_RECV) |
		GIVE(attr, DCI_STREAMS, dci_streams_caps, .max_log_num_concurent = LOG_DC_STREAMS,
		     .max_log_num_errored = LOG_DC_STREAMS) |
		GIVE(attr, WR_MEMCPY_LENGTH, max_wr_memcpy_length, MAX_LOCAL_COPY) |
		GIVE(attr, CLOCK_INFO_UPDATE, max_clock_info_update_nsec, CLOCK_INFO_LASTS) |
		describe_newer(attr, attr->comp_mask);
	return 0;
}

/* The port is on no switch of the card's own, so none of the fields applies. */
EXPORT int _mlx5dv_query_port(struct ibv_context *context, uint32_t port_num,
			      struct mlx5dv_port *info, size_t info_len)
{
	int err = direct_check("mlx5dv_query_port", context);

	if (!err && port_num != 1)
		err = refuse(EINVAL, "mlx5dv_query_port refused: there is no port %u", port_num);
	if (!err)
		memset(info, 0, info_len);
	return verb_result(err);
}

EXPORT int mlx5dv_get_clock_info(struct ibv_context *context, struct mlx5dv_clock_info *clock_info)
{
	int err = direct_check(__func__, context);

	if (!err)
		*clock_info = (struct mlx5dv_clock_info){
			.nsec = sys_clock(CLOCK_REALTIME),
			.last_cycles = device_ticks(sys_now()),
			.mult = (uint32_t)((MILLISECOND << CLOCK_SHIFT) /
					   device_ticks(MILLISECOND)),
			.shift = CLOCK_SHIFT,
			.mask = (1ULL << CLOCK_BITS) - 1
		};
	return verb_result(err);
}
