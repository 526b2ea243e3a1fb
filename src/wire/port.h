/* The state of a device's one port, as far as packets depend on it. */
#pragma once

#include "base/base.h"

struct port_state {
	/* In a subnet, the table that its manager writes. Otherwise NULL, for DEFAULT_PKEY alone.
	 */
	const uint16_t *pkeys;
	uint16_t lid;	  /* 0 on Ethernet */
	uint8_t mtu;	  /* the active one, as enum ibv_mtu */
	bool forced_down; /* by `urnic fault`, so no packet passes in either direction */
};
