/* What the device says of itself, in queries and in sysfs alike. */
#pragma once

/* A locally administered OUI, so that it is no vendor's: 02, then "UR". */
#define VENDOR_ID 0x025552
#define VENDOR_PART_ID 1
#define FIRMWARE_VERSION URNIC_VERSION

#define PORT_WIDTH_4X 2
#define PORT_SPEED_EDR 32
#define PORT_GBPS 100
#define PORT_RATE_TEXT "100 Gb/sec (4X EDR)"
#define PORT_PHYS_DISABLED 3
#define PORT_PHYS_LINK_UP 5
#define PORT_CAPABILITIES (IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS)
#define NODE_DESCRIPTION_TEXT "urnic"

/* On InfiniBand. The ports come up by themselves, but programs expect a subnet manager's LID. */
#define INFINIBAND_CAPABILITIES \
	(IBV_PORT_CM_SUP | IBV_PORT_SYS_IMAGE_GUID_SUP | IBV_PORT_EXTENDED_SPEEDS_SUP)
#define SUBNET_PREFIX 0xfe80000000000000
#define SM_LID 1

/* 4.096 us * 2^15, the longest that a peer should expect us to sit on an ACK. */
#define ACK_DELAY_EXPONENT 15

#define RDMA_CM_MAJOR 10
#define RDMA_CM_MINOR 260
