/*
 * The file of --capture, in pcapng. Each packet is one write() that appends, so that any number of
 * threads and processes can share the file with no lock, and a crash loses nothing.
 */
#pragma once
#include "wire/packet.h"

struct capture {
	int fd;
	bool stopped;
	uint64_t id; /* the same for all who write this file, and never 0 */
};

/* Creates the file, or opens an earlier capture. Returns the descriptor; or -1, after a line on
 * stderr. */
int capture_open(const char *path);
/* The same for a new InfiniBand lab, whose processes then find the file ready. */
int capture_open_for_subnet(const char *path);

/* Takes over such a descriptor. */
void capture_init(struct capture *capture, int fd);

enum capture_flag {
	CAPTURE_IN = 1,
	CAPTURE_OUT = 2,
	CAPTURE_DAMAGED = 4,   /* gets a wrong ICRC */
	CAPTURE_ADDRESSED = 8, /* in a subnet, it is sent with its whole source LID */
};

/* The packet has its route and payload. `note` may be empty. */
void capture_packet(struct capture *capture, const struct packet *packet, unsigned int flags,
		    const char *note);
