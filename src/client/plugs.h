/*
 * Which devices are plugged in. One leaves by `urnic fault unplug`, or with its interface.
 *
 * A device that comes back is a new one, as on Linux, and nothing of the old one works with it. So
 * each has a life, which is even while it is plugged in, and grows at each removal and return.
 */
#pragma once

#include "abi/protocol.h"

/* Asks the agent, if one runs, and the kernel. The other calls give what this last learned. */
void plugs_refresh(void);
/* The same, for a caller that has just had this answer from the agent. It seldom asks again. */
void plugs_follow(const struct message_port *port);

uint32_t plugs_life(uint32_t device);

static inline bool plugs_has(uint32_t device)
{
	return plugs_life(device) % 2 == 0;
}

/* Whether the device has stayed plugged in since it had that life. */
static inline bool plugs_has_kept(uint32_t device, uint32_t life)
{
	return life % 2 == 0 && plugs_life(device) == life;
}

/* The kernel's index for the device. librdmacm tells a new device from the old one by that. */
static inline uint32_t plugs_index(uint32_t device, uint32_t life)
{
	return device + life / 2 * MAX_DEVICES;
}

/* A bit for each device that is not plugged in. */
uint8_t plugs_absent(void);

enum plugs_listener {
	PLUGS_FOR_IDS,
	PLUGS_FOR_UMADS,
	PLUGS_LISTENERS,
};

/* On the control thread: calls what plugs_listen() was given, if anything. */
void plugs_announce(void);
void plugs_listen(enum plugs_listener which, void (*listener)(void));
