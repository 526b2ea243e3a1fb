/* What the device says of itself, in queries and in sysfs alike. */
#pragma once

#include "base/base.h"

/* A locally administered OUI, so that it is no vendor's: 02, then "UR". */
#define VENDOR_ID 0x025552
#define VENDOR_PART_ID 1
/* With --mlx5dv the device passes for a ConnectX, since programs choose their code by these. */
#define CONNECTX_VENDOR_ID 0x02c9
#define CONNECTX_PCI_VENDOR 0x15b3
#define CONNECTX_6_DX 4125
#define FIRMWARE_VERSION URNIC_VERSION

/* The codes for a port's width and for the speed of each of its lanes. */
#define PORT_WIDTH_1X 1
#define PORT_WIDTH_4X 2
#define PORT_WIDTH_2X 16
#define PORT_SPEED_SDR 1
#define PORT_SPEED_QDR 4
#define PORT_SPEED_FDR 16
#define PORT_SPEED_EDR 32
#define PORT_SPEED_HDR 64
#define PORT_SPEED_NDR 128
#define PORT_SPEED_XDR 256 /* only active_speed_ex has room for it */
/* The most that a rate limit may be. */
#define PORT_GBPS 100
#define PORT_PHYS_POLLING 2
#define PORT_PHYS_DISABLED 3
#define PORT_PHYS_LINK_UP 5
#define PORT_CAPABILITIES (IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS)
#define NODE_DESCRIPTION_TEXT "urnic"

/* On InfiniBand outside a lab. The ports come up by themselves, but programs expect a subnet
 * manager's LID. */
#define INFINIBAND_CAPABILITIES \
	(IBV_PORT_CM_SUP | IBV_PORT_SYS_IMAGE_GUID_SUP | IBV_PORT_EXTENDED_SPEEDS_SUP)
#define SUBNET_PREFIX 0xfe80000000000000
#define SM_LID 1

/* 4.096 us * 2^15, the longest that a peer should expect us to sit on an ACK. */
#define ACK_DELAY_EXPONENT 15

#define RDMA_CM_MAJOR 10
#define RDMA_CM_MINOR 260

/* With a PCI path, device N is at 7572:0M:00.0 behind the bridge 7572:00:0M.0, where M is N + 1. */
#define PCI_DOMAIN "7572" /* "ur" */

/* A device's GUID from the first one's, and also the reverse. */
static inline uint64_t device_guid(uint64_t first, uint32_t device)
{
	return first ^ (uint64_t)device << 32;
}

/* The next two give 0 for what is no such code. */
static inline uint32_t port_lanes(uint64_t width)
{
	static const uint8_t lanes[] = { 1, 4, 8, 12, 2 };

	return __builtin_popcountll(width) == 1 && width <= PORT_WIDTH_2X
		       ? lanes[__builtin_ctzll(width)]
		       : 0;
}

static inline uint32_t port_lane_mbps(uint64_t speed)
{
	static const uint32_t mbps[] = { 2500,	5000,  10000,  10000, 14000,
					 25000, 50000, 100000, 200000 };

	return __builtin_popcountll(speed) == 1 && speed <= PORT_SPEED_XDR
		       ? mbps[__builtin_ctzll(speed)]
		       : 0;
}

/* For a speed that is such a code. */
static inline const char *port_speed_name(uint16_t speed)
{
	static const char *const names[] = { "SDR", "DDR", "QDR", "FDR10", "FDR",
					     "EDR", "HDR", "NDR", "XDR" };

	return names[__builtin_ctz(speed | PORT_SPEED_XDR)];
}
