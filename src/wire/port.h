/* The state of a device's one port, as far as packets depend on it. */
#pragma once

#include "base/base.h"

struct port_state {
	uint16_t lid;	  /* 0 on Ethernet */
	uint16_t pkey;	  /* of the one partition that the port is a full member of */
	uint8_t mtu;	  /* the active one, as enum ibv_mtu */
	bool forced_down; /* by `urnic fault`, so no packet passes in either direction */
	bool active;	  /* not forced down, and its interface is up */
};
