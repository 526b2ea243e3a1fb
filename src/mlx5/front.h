/*
 * The front end for libmlx5's API, the direct verbs. Its calls take and give libibverbs' handles,
 * so it builds on `verbs`. mlx5/rings.h explains its queues, and mlx5/devx has DevX.
 */
#pragma once
#include <infiniband/mlx5dv.h>

#include "verbs/handles.h"

/* A card may compress CQEs once it is allowed to, and urnic never does. */
#define COMPRESSED_FORMATS                                         \
	(MLX5DV_CQE_RES_FORMAT_HASH | MLX5DV_CQE_RES_FORMAT_CSUM | \
	 MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX)
#define LOG_DC_STREAMS __builtin_ctz(DC_STREAMS)

/* Begins each call. Returns 0 or an errno, which is EOPNOTSUPP without --mlx5dv. */
static inline int direct_check(const char *call, struct ibv_context *context)
{
	if (!settings_get() || !settings_get()->mlx5dv)
		return refuse(EOPNOTSUPP, "%s() is not supported without --mlx5dv", call);
	return context_check_open(to_context(context));
}
