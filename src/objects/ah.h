/* Address vectors and address handles. */
#pragma once

#include "host/gid_uses.h"
#include "objects/domain.h"

struct ah {
	struct object object;
	struct route route;   /* copied into each request that names the handle */
	uint32_t static_kbps; /* 0 for the port's own rate */
	struct gid_use gid;
	struct ibv_ah_attr attr; /* as the program gave them */
};

/* Checks an address, and finds the way there. */
int ah_resolve(const struct context *context, const struct ibv_ah_attr *attr, struct route *route);

/* The slot of its source GID, for host/gid_uses.h; -1 if it has none. */
int ah_gid_slot(const struct context *context, const struct ibv_ah_attr *attr);

struct ah *ah_create(struct builder builder, struct pd *pd, const struct ibv_ah_attr *attr);
