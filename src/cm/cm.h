/*
 * The connection manager's state machines. They make no system call and read no clock: messages
 * and the time go in, and messages and events come out through struct cm_ops.
 */
#pragma once

#include "base/table.h"
#include "base/timer.h"
#include "wire/mad.h"

/* In the order of a connection's life. wire/mad.h explains the messages' names. */
enum cm_state {
	CM_IDLE,
	CM_REQ_SENT, /* or a SIDR_REQ */
	CM_REQ_RECEIVED,
	CM_REP_SENT,
	CM_REP_RECEIVED,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RECEIVED,
	CM_TIME_WAIT, /* over, but repeats of the peer's messages may still come */
	CM_CLOSED,
};

/* What cm_ops.event() tells a connection's owner. */
enum cm_event {
	CM_EVENT_REPLY, /* a REP or a SIDR_REP */
	CM_EVENT_ESTABLISHED,
	CM_EVENT_REJECTED,
	CM_EVENT_UNREACHABLE,	 /* the peer did not answer in time */
	CM_EVENT_DISCONNECTED,	 /* with no message if the peer never confirmed it */
	CM_EVENT_TIME_WAIT_OVER, /* the QP may be used again */
};

/* Zeroed, it is idle. */
struct cm_connection {
	struct cm *cm;
	enum cm_state state;
	bool datagram;	       /* it only resolves a UD service, by SIDR */
	bool xrc_target;       /* our end is an XRC receive QP, which may outlive its owner */
	bool abandoned;	       /* its owner has gone, and it only finishes the protocol */
	bool wants_disconnect; /* it disconnects as soon as its state allows */
	bool extended;	       /* the peer has had its one MRA for this message */
	struct route route;    /* to the peer's QP1 */
	bool has_dscp;	       /* set by the owner, to give the messages a class of their own */
	uint8_t dscp;
	uint32_t remote_id, local_qpn, remote_qpn; /* `by_local_id.key` is our own id */
	uint64_t guid, remote_guid, transaction;   /* the transaction is the one under way */
	uint8_t ack_timeout; /* the QPs', which sets the length of time-wait */
	/* Its places in the cm's tables. */
	struct table_entry by_local_id, by_remote_id, by_remote_qpn;

	struct cm_message last_sent;   /* kept to be repeated */
	struct timer timer;	       /* for the next retry, or the end of time-wait */
	nanos retry_delay, give_up_at; /* the delay doubles with each retry */
};

/* None of these may call back into the cm. */
struct cm_ops {
	/* Sends a message to the QP1 at the end of the route. It may be lost. */
	void (*send)(struct cm *cm, const struct route *route, const struct cm_message *message);
	/*
	 * Offers a REQ or a SIDR_REQ. Returns an idle connection for it; or NULL, and then *reason
	 * is an enum cm_reason, or stays 0 to let the peer try again.
	 */
	struct cm_connection *(*request)(struct cm *cm, const struct route *from,
					 const struct cm_message *message, uint16_t *reason);
	/* `message` is the peer's that caused the event, or NULL. */
	void (*event)(struct cm_connection *connection, enum cm_event event,
		      const struct cm_message *message);
	/* An abandoned connection may now be freed. */
	void (*release)(struct cm_connection *connection);
};

/* All connections of one owner, who makes one call at a time. */
struct cm {
	const struct cm_ops *ops;
	nanos now;	      /* set by the owner before each call */
	uint64_t random;      /* the state from which ids are drawn */
	struct timers timers; /* run by the owner */
	/* The connections, by three keys. */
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
/* Refuses a request or a REP, or withdraws our own. */
int cm_reject(struct cm_connection *connection, const struct cm_message *answer);
/* Data has arrived, which shows that the peer got our REP. */
int cm_establish(struct cm_connection *connection);
/* Starts a disconnection, or confirms the peer's. */
int cm_disconnect(struct cm_connection *connection);

/* Takes in a copy of another cm's connection, and starts its timer anew. */
void cm_restore(struct cm *cm, struct cm_connection *connection);

/* Tells the peer what it must know. Ends, now or later, in cm_ops.release(). */
void cm_abandon(struct cm *cm, struct cm_connection *connection);
