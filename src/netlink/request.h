/* A request's attributes, and the checks that several commands share. */
#pragma once

#include <rdma/rdma_netlink.h>

#include "netlink/reply.h"

/* Newer than the oldest kernel headers that we build with. */
#define NLDEV_CMD_STAT_GET_STATUS 24
#define NLDEV_ATTR_STAT_HWCOUNTER_INDEX 94
#define NLDEV_SYS_ATTR_PRIVILEGED_QKEY_MODE 96

/* We read no attribute with a higher type. */
#define REQUEST_ATTRIBUTES (RDMA_NLDEV_ATTR_RES_SRQN + 1)

/* Points into the caller's bytes, which need not be aligned. */
struct request {
	struct {
		const char *value;	  /* NULL if the request has none of this type */
		uint16_t size;		  /* of the value, in bytes */
	} attributes[REQUEST_ATTRIBUTES]; /* indexed by their type */
};

/* Reads what follows a message's header. Returns 0 or EINVAL, as do the checks below. */
int request_parse(struct request *request, const char *bytes, size_t size);

static inline bool request_has(const struct request *request, uint16_t type)
{
	return request->attributes[type].value;
}

/* The value of an attribute that the command needs. */
int request_u32(const struct request *request, uint16_t type, uint32_t *value);
/* Whether the request has this attribute, and it is this text. */
bool request_string_is(const struct request *request, uint16_t type, const char *text);

/* The device that the request names. If it names a port too, that must exist. */
int request_device(const struct request *request, uint32_t *device);
/* The same, but it must name the port. */
int request_port(const struct request *request, uint32_t *device);
