/*
 * The connection manager's state machines. They make no system call and read no clock: messages
 * and the time go in, and messages and events come out through struct cm_ops.
 */
#pragma once

#include "base/table.h"
#include "base/timer.h"
#include "wire/mad.h"

enum cm_state {
	CM_IDLE,
	CM_REQ_SENT, /* or a SIDR_REQ */
	CM_REQ_RECEIVED,
	CM_REP_SENT,
	CM_REP_RECEIVED,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RECEIVED,
	CM_TIME_WAIT,
	CM_CLOSED,
};

enum cm_event {
	CM_EVENT_REPLY, /* a REP or a SIDR_REP */
	CM_EVENT_ESTABLISHED,
	CM_EVENT_REJECTED,
	CM_EVENT_UNREACHABLE,
	CM_EVENT_DISCONNECTED, /* with no message if the peer never confirmed it */
	CM_EVENT_TIME_WAIT_OVER,
};

/* Zeroed, it is idle. */
struct cm_connection {
	struct cm *cm;
	enum cm_state state;
	bool datagram;
	bool abandoned; /* its owner has gone, and it only finishes the protocol */
	bool wants_disconnect;
	bool extended;	    /* the peer has had its one MRA for this message */
	struct route route; /* to the peer's QP1 */
	bool has_dscp;	    /* set by the owner, to give the messages a class of their own */
	uint8_t dscp;
	uint32_t remote_id, local_qpn, remote_qpn;
	uint64_t guid, remote_guid, transaction;
	uint8_t ack_timeout;
	struct table_entry by_local_id, by_remote_id, by_remote_qpn;

	struct cm_message last_sent;
	struct timer timer;
	nanos retry_delay, give_up_at;
};

/* None of these may call back into the cm. */
struct cm_ops {
	void (*send)(struct cm *cm, const struct route *route, const struct cm_message *message);
	/*
	 * Offers a REQ or a SIDR_REQ. Returns an idle connection for it; or NULL, and then *reason
	 * is an enum cm_reason, or stays 0 to let the peer try again.
	 */
	struct cm_connection *(*request)(struct cm *cm, const struct route *from,
					 const struct cm_message *message, uint16_t *reason);
	void (*event)(struct cm_connection *connection, enum cm_event event,
		      const struct cm_message *message);
	/* An abandoned connection may now be freed. */
	void (*release)(struct cm_connection *connection);
};

struct cm {
	const struct cm_ops *ops;
	nanos now; /* set by the owner before each call */
	uint64_t random;
	struct timers timers; /* run by the owner */
	struct table by_local_id, by_remote_id, by_remote_qpn;
};

/* `cm` is zeroed. */
void cm_init(struct cm *cm, const struct cm_ops *ops, uint64_t seed);

/* Takes a message that came by `from`. Returns false if it is for no connection, and unanswered. */
bool cm_receive(struct cm *cm, const struct route *from, const struct cm_message *message);

/* The caller fills in a message's parameters, and the cm its ids. Each returns 0 or an errno. */

/* Sends a REQ or a SIDR_REQ along its `path`. */
int cm_connect(struct cm *cm, struct cm_connection *connection, const struct cm_message *request);
/* Answers a request with a REP or a SIDR_REP, or a REP with an RTU. */
int cm_accept(struct cm_connection *connection, const struct cm_message *answer);
int cm_reject(struct cm_connection *connection, const struct cm_message *answer);
/* Data has arrived, which shows that the peer got our REP. */
int cm_establish(struct cm_connection *connection);
int cm_disconnect(struct cm_connection *connection);

/* Takes in a copy of another cm's connection, and starts its timer anew. */
void cm_restore(struct cm *cm, struct cm_connection *connection);

/* Tells the peer what it must know. Ends, now or later, in cm_ops.release(). */
void cm_abandon(struct cm *cm, struct cm_connection *connection);
