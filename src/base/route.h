/* The way to a peer. */
#pragma once

#include "base/gid.h"

enum link_kind {
	LINK_LOCAL,
	LINK_UDP,
	LINK_MULTICAST,
	LINK_KINDS,
};

/* Where a packet goes, or where it came from: `sgid` is always the sender. */
struct route {
	struct in6_addr sgid, dgid;
	uint32_t flow_label;
	uint32_t ifindex; /* 0 if the packet stays on this host */
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t sl;
	uint8_t link; /* enum link_kind */
};
