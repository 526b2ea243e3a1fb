/* mlx5dv_wr_*(): the requests that only a ConnectX has, within a batch of ibv_wr_*(). */
#pragma once
#include <infiniband/mlx5dv.h>

#define DIRECT_OPS                                                      \
	(MLX5DV_QP_EX_WITH_MR_INTERLEAVED | MLX5DV_QP_EX_WITH_MR_LIST | \
	 MLX5DV_QP_EX_WITH_MKEY_CONFIGURE | MLX5DV_QP_EX_WITH_RAW_WQE | MLX5DV_QP_EX_WITH_MEMCPY)

/* For a new QP. `ops` are the DIRECT_OPS that it has asked for. Returns 0 or an errno. */
int direct_batch_start(struct ibv_qp *qp, uint64_t ops);
