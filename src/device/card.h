/* This process's card: its lanes, which QP goes to which, and what happens at fork, exit and
 * failure. */
#pragma once

#include "abi/device_command.h"
#include "abi/protocol.h"
#include "client/events.h"
#include "device/lane.h"

enum card_event {
	CARD_LOST_AGENT, /* the QPs have failed, but new ones will work */
	CARD_FAILED,
	CARD_REMOVED, /* the last that a listener hears */
	CARD_PORT_DOWN,
	CARD_PORT_UP,
	CARD_GIDS_CHANGED,
	CARD_EVENTS,
};

/* Every object of the kinds that are listed, and as many contexts as PDs. */
#define LISTING_CAPACITY (2 * MAX_PD + MAX_CQ + MAX_QP + MAX_MR + MAX_SRQ)

/* The answer to a DEVICE_COMMAND_LIST, while it is gathered. */
struct object_listing {
	const struct device_command *command;
	struct object_facts *objects; /* LISTING_CAPACITY of them */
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

/* Makes sure of the agent. Returns 0, or an errno after a line on stderr, or ENODEV if the device
 * is unplugged. */
int card_open(struct card_listener *listener);
/* Closing takes both of these, with the destruction of the context's objects between them. */
void card_stop_listening(struct card_listener *listener);
void card_close(void);

/*
 * Gives a QP its lane and number. It joins a lane of `preferred` if it can, so that a CQ's QPs
 * run together. Returns NULL with errno on failure.
 */
struct lane *card_add_qp(struct qp *qp, uint32_t device, lane_set preferred);
void card_remove_qp(struct lane *lane, struct qp *qp);

/* The same for what needs a lane and is no QP: an XRC domain, or an SRQ with a CQ of its own. */
struct lane *card_join(uint32_t device, lane_set preferred);
void card_leave(struct lane *lane);

/* Opens the sockets that send to addresses of this IP version. Returns 0 or an errno. */
int card_open_senders(bool ipv4);
/* The same for both versions, as far as there is a network and the kernel has them. */
int card_open_all_senders(void);

/* Polls these lanes. If they are idle, and `may_help`, also another that no other thread uses. */
void card_poll(lane_set lanes, bool may_help);
/* The program is about to wait for an event from these lanes, so the progress thread takes over. */
void card_hand_over(lane_set lanes);

/* For this folder. NULL if there is no living lane at that index. */
struct lane *card_lane(uint32_t index);

/* For this folder. Between the first two, no lane dies and no other thread makes the third call. */
void card_lock(void);
void card_unlock(void);
/* A request to the agent that gave out the living lanes. Returns 0 or an errno. */
int card_call(struct message *message);

/* Calls `visit` for every QP, or for the one with this number, with its queues locked. */
void card_visit_qps(void (*visit)(const struct qp *qp, const void *argument), const void *argument);
void card_visit_qp(uint32_t qpn, void (*visit)(const struct qp *qp, const void *argument),
		   const void *argument);

/* Looks at the interfaces afresh. `down` has a bit for each port that is held down. */
void card_rescan(uint32_t down);

/* Fails these devices for the contexts that are open. Returns how many those are. */
uint32_t card_fail(uint32_t devices);

/* Lets each listener add to the listing. */
void card_list(struct object_listing *listing);

/* Takes all that has arrived, on every lane. */
void card_drain(void);
/* The same on these. */
void card_drain_lanes(lane_set lanes);

/* The quiesce() of the key table. It may be called inside an allocator. */
void card_quiesce(uint32_t key);

/*
 * Has the progress thread call `answer` after another process has called card_make_request() with
 * this name and key. Leaves both alone if there is no such thread.
 */
void card_take_requests(void (*answer)(void), uint64_t *name, uint32_t *key);
/* Returns false if that process cannot be reached. */
bool card_make_request(uint64_t name, uint32_t key);
