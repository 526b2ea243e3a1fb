/* The names of rdma_cm's events. */
#pragma once
#include "base/base.h"

/* By librdmacm's number, as a program with a QP gets it: it takes a reply for ESTABLISHED. */
static inline const char *cm_event_name(uint32_t type)
{
	static const char *const names[] = {
		"ADDR_RESOLVED",   "ADDR_ERROR",      "ROUTE_RESOLVED", "ROUTE_ERROR",
		"CONNECT_REQUEST", "ESTABLISHED",     "CONNECT_ERROR",	"UNREACHABLE",
		"REJECTED",	   "ESTABLISHED",     "DISCONNECTED",	"DEVICE_REMOVAL",
		"MULTICAST_JOIN",  "MULTICAST_ERROR", "ADDR_CHANGE",	"TIMEWAIT_EXIT",
	};

	return type < ARRAY_SIZE(names) ? names[type] : "USER";
}
