/* What happens to the agent, the devices and their ports, and how the contexts hear of it. */
#pragma once

#include "abi/device_command.h"
#include "abi/protocol.h"
#include "client/events.h"

enum card_event {
	CARD_LOST_AGENT, /* the QPs have failed, but new ones will work */
	CARD_FAILED,
	CARD_REMOVED, /* the last that a listener hears */
	CARD_PORT_DOWN,
	CARD_PORT_UP,
	CARD_GIDS_CHANGED,
	CARD_LID_CHANGED,
	CARD_PKEYS_CHANGED,
	CARD_MANAGER_CHANGED,
	CARD_REREGISTER,
	CARD_EVENTS,
};

/* Every object of the kinds that are listed, and as many contexts as PDs. */
#define LISTING_CAPACITY (2 * MAX_PD + MAX_CQ + MAX_QP + MAX_MR + MAX_SRQ)

/* The answer to a DEVICE_COMMAND_LIST, or the CQs of a report, while it is gathered. */
struct object_listing {
	const struct device_command *command;
	/* One of these is NULL. */
	struct object_facts *objects; /* LISTING_CAPACITY of them */
	struct cq_facts *cqs;	      /* MAX_CQ of them */
	uint32_t count;
};

/* Told what happens to one device. Called under the card's mutex. */
struct card_listener {
	struct list node;
	uint32_t device, life; /* see client/plugs.h */
	bool removed;
	uint32_t serial; /* set by card_open(), to tell it from this process's others */
	void (*notify)(struct card_listener *listener, enum card_event event,
		       struct wakeups *wakeups);
	/* Adds itself and its objects, as far as the command asks for them. */
	void (*list)(struct card_listener *listener, struct object_listing *listing);
};

/* Returns false if its device is unplugged. */
bool card_start_listening(struct card_listener *listener);
void card_stop_listening(struct card_listener *listener);

/* Maps the present agent's shared state. Needs the card's mutex. Returns 0 or an errno. */
int card_follow_session(void);

/* Takes the ports' present state as that which the listeners know. Needs the card's mutex. */
void card_note_ports(void);

/* Looks at the interfaces afresh. `down` has a bit for each port that is forced down. */
void card_rescan(uint32_t down);

/* Fails these devices for the contexts that are open. Returns how many those are. */
uint32_t card_fail(uint32_t devices);

/* Lets each listener add to the listing. */
void card_list(struct object_listing *listing);
