/* Address vectors: how an entry of a UD QP or of a DC initiator says where it goes. */
#pragma once
#include <infiniband/mlx5dv.h>

#include "objects/ah.h"

/* Without MLX5_EXTENDED_UD_AV, a vector ends before its MAC address and its GID. */
#define COMPACT_VECTOR_BYTES 16

/* The same address always gives the same bytes, which programs compare. */
void vector_from_ah(struct mlx5_wqe_av *vector, const struct ah *ah);
/* The part of a compact one that it lacks is zeros. */
void vector_to_attr(const struct mlx5_wqe_av *vector, struct ibv_ah_attr *attr);

/* Between the card's codes for a static rate and enum ibv_rate. */
uint8_t rate_to_code(uint8_t rate);
uint8_t rate_from_code(uint8_t code);

/* Finding a route takes system calls, so routes are remembered. This one makes no such call. */
bool route_recall(const struct context *context, const struct ibv_ah_attr *attr,
		  struct route *route);
/* Finds the route, and remembers it. Not under a lane's lock. Returns 0 or an errno. */
int route_learn(const struct context *context, const struct ibv_ah_attr *attr, struct route *route);
