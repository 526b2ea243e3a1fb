/* The process's lanes, and the card's mutex, under which they open and end. For this folder. */
#pragma once

#include "abi/port_view.h"
#include "abi/protocol.h"
#include "device/lane_state.h"

/*
 * Under `mutex`. Pollers take no lock on the way to a lane, so none is freed while a context is
 * open. One that dies leaves `table`, and stays behind for the QPs that it had.
 */
extern struct card_state {
	struct mutex mutex;
	struct lane_table table;
	struct list all_lanes;
	struct lane_commons commons;
	uint32_t session; /* whose shared state `commons` has; 0 for none */
	struct list listeners;
	struct port_info info;		     /* as the listeners know it */
	struct port_view views[MAX_DEVICES]; /* likewise */
	uint32_t down;			     /* a bit for each device whose port is forced down */
	struct wakeups wakeups;		     /* for the events that the listeners raise */
} card;

void card_lock(void);
void card_unlock(void);

/* The rest need the mutex. */

/* A request to the agent that gave out the living lanes. Returns 0 or an errno. */
int card_call(struct message *message);
struct port_state card_port(uint32_t device);

/* The agent grants an `optional` lane only while it has plenty. Returns NULL with errno. */
struct lane *card_open_lane(uint32_t device, bool optional);
/* Cuts the lane off from its peers, and ends its QPs. */
void card_fail_lane(struct lane *lane);
/* The same for all lanes of these devices, whose numbers go back to the agent. */
void card_fail_lanes(uint32_t devices);
