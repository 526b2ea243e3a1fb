/* Packet pacing entries: rate limits that a QP's context names by an index. */
#pragma once
#include "mlx5/devx/command.h"

/* Returns a status. Index 0 is no limit. */
int find_pacing(struct command *command, uint32_t index, struct ibv_qp_rate_limit_attr *limit);
