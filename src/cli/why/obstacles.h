/* What keeps a packet from a process, whatever the packet is. Each gives a sentence, or NULL. */
#pragma once
#include "cli/why/verdict.h"
#include "cli/why/words.h"

/* A way between two devices. `to` is NULL if it is beyond what we see. */
struct way {
	const struct surveyed_host *from, *to;
	uint32_t from_device, to_device;
	const struct route *route;
	const struct route *back; /* the peer's own; may be NULL */
	uint32_t from_qp, to_qp;
	uint32_t payload; /* of the packet that has to pass */
	bool urgent;	  /* a request is at stake */
};

/* A port that is down, a link that is cut, a partition, or a hop of the fabric. Says whether that
 * is at `from`. */
const char *obstacle_on_way(const struct way *way, bool *is_near, char *text);

/* The process is stopped or silent, which `cause` then says. */
const char *obstacle_in_process(const struct actor *actor, enum cause *cause, char *text);

static inline bool is_unplugged(const struct surveyed_host *host, uint32_t device)
{
	return device < MAX_DEVICES && host->snapshot.devices[device].plugs[device] % 2;
}

/* In a lab, the device that has an address. */
static inline uint32_t device_at(const struct in6_addr *gid)
{
	return gid->s6_addr[14] % MAX_DEVICES;
}
