/* The packet sockets of the ethernet link. Each function returns -1 with errno on failure. */
#pragma once
#include "wire/route.h"

/*
 * Frames of raw packet QPs leave under this protocol number, which is not on the wire. By it, the
 * host's other raw packet QPs tell them from the kernel's own.
 */
#define PROTOCOL_RAW_QP 0x88b5
#define LOOPBACK_IFINDEX 1

/* Sends on any interface, and receives nothing. */
int packet_socket_sender(void);

/* Receives the RoCE frames for a lane id's QPs and, but for the agent's lane id 0, for groups. */
int packet_socket_roce(uint32_t ifindex, uint32_t lane_id);

/* Receives all that comes in on an interface, and all that raw packet QPs send there. */
int packet_socket_frames(uint32_t ifindex, const uint8_t mac[MAC_SIZE]);

#define PACKET_BUFFER_SIZE (65536 + 512)

struct received_frame {
	uint8_t *bytes;
	uint32_t size;
	uint32_t ifindex;
	uint32_t segment_size; /* not 0 if the kernel has left several frames in one */
	bool lacks_checksum;   /* a sender on this machine left it to a card that never was */
};

/* Takes one frame, with its VLAN tag in place. Returns false if there is none. */
bool packet_socket_receive(int fd, uint8_t buffer[PACKET_BUFFER_SIZE],
			   struct received_frame *frame);
