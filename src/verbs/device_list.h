/* The devices that ibv_get_device_list() gives out. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* One for each life of a device: see client/plugs.h. None is ever changed or freed. */
struct device {
	struct ibv_device ibv;
	void *zeros[16]; /* libmlx5 and libefa read past the public struct to see whether it is
			    theirs */
	uint32_t number, life;
	struct device *next;
};

/* NULL if it is not one of ours. */
const struct device *device_find(const struct ibv_device *ibv);

/* The device with this number, as last heard of. Returns NULL with errno. */
struct ibv_device *device_present(uint32_t number);
