/* Finding, opening and querying the device. */
#include <infiniband/urnicdv.h>

#include "mlx5/front.h"

/* Each field of these groups is 0 for a card that lacks the feature. */
#define CLEAR(attr, group, field)                                                                  \
	((attr)->comp_mask & MLX5DV_CONTEXT_MASK_##group                                           \
		 ? (memset(&(attr)->field, 0, sizeof((attr)->field)), MLX5DV_CONTEXT_MASK_##group) \
		 : 0)

EXPORT bool mlx5dv_is_supported(struct ibv_device *device)
{
	return settings_get() && settings_get()->mlx5dv && urnicdv_is_supported(device);
}

/* Every context has DevX, as those of today's libmlx5 have. */
EXPORT struct ibv_context *mlx5dv_open_device(struct ibv_device *device,
					      struct mlx5dv_context_attr *attr)
{
	if (!mlx5dv_is_supported(device))
		return refuse_null(EOPNOTSUPP,
				   "mlx5dv_open_device() is not supported without --mlx5dv");
	if (attr && (attr->comp_mask || attr->flags & ~MLX5DV_CONTEXT_FLAGS_DEVX))
		return refuse_null(EINVAL,
				   "mlx5dv_open_device refused: unknown flags or comp_mask");
	return ibv_open_device(device);
}

/* The program's struct may be older than ours, so only what it asks for is written. */
EXPORT int mlx5dv_query_device(struct ibv_context *context, struct mlx5dv_context *attr)
{
	int err = direct_check(__func__, context);

	if (err)
		return verb_result(err);
	attr->version = 0;
	attr->flags = MLX5DV_CONTEXT_FLAGS_CQE_V1;
	attr->comp_mask =
		CLEAR(attr, CQE_COMPRESION, cqe_comp_caps) | CLEAR(attr, SWP, sw_parsing_caps) |
		CLEAR(attr, STRIDING_RQ, striding_rq_caps) |
		CLEAR(attr, TUNNEL_OFFLOADS, tunnel_offloads_caps) |
		CLEAR(attr, FLOW_ACTION_FLAGS, flow_action_flags) |
		CLEAR(attr, DC_ODP_CAPS, dc_odp_caps) | CLEAR(attr, NUM_LAG_PORTS, num_lag_ports) |
		CLEAR(attr, SIGNATURE_OFFLOAD, sig_caps) |
		CLEAR(attr, DCI_STREAMS, dci_streams_caps) |
		CLEAR(attr, WR_MEMCPY_LENGTH, max_wr_memcpy_length);
	return 0;
}
