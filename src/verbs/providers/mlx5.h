/* A ConnectX's sizes, which are urnic's own too, since most programs were written on that card. */
#pragma once

#include "verbs/providers/provider.h"

struct qp_shape mlx5_shape_qp(const struct ibv_qp_init_attr_ex *attr);
struct srq_shape mlx5_shape_srq(uint32_t max_wr, uint32_t max_sge);
struct cq_shape mlx5_shape_cq(uint32_t cqe);
