/* This process's card, as the objects see it. card.c starts it, and stops it. */
#pragma once

#include "device/listeners.h"
#include "device/placement.h"
#include "device/polling.h"

/* Makes sure of the agent. Returns 0, or an errno after a line on stderr, or ENODEV if the device
 * is unplugged. */
int card_open(struct card_listener *listener);
/* Comes after card_stop_listening(), and the destruction of the context's objects. */
void card_close(void);

/* Opens the sockets that send to addresses of this IP version. Returns 0 or an errno. */
int card_open_senders(bool ipv4);
/* The same for both versions, as far as there is a network and the kernel has them. */
int card_open_all_senders(void);
