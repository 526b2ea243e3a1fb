/* This process's rdma_cm channels, ids and events. One mutex, ids_lock(), covers them all. */
#pragma once

/* Before the kernel's headers, which would otherwise define their own addresses. */
#include <netinet/in.h>

#include <rdma/rdma_user_cm.h>

#include "abi/protocol.h"
#include "base/log.h"
#include "base/process.h"
#include "base/table.h"
#include "client/events.h"
#include "host/gid_uses.h"

/* librdmacm's RDMA_UDP_QKEY. */
#define UDP_QKEY 0x01234567

/* librdmacm's numbers. Its header cannot be included beside the kernel's. */
enum ucm_event {
	UCM_ADDR_RESOLVED,
	UCM_ADDR_ERROR,
	UCM_ROUTE_RESOLVED,
	UCM_ROUTE_ERROR,
	UCM_CONNECT_REQUEST,
	UCM_CONNECT_RESPONSE,
	UCM_CONNECT_ERROR,
	UCM_UNREACHABLE,
	UCM_REJECTED,
	UCM_ESTABLISHED,
	UCM_DISCONNECTED,
	UCM_DEVICE_REMOVAL,
	UCM_MULTICAST_JOIN,
	UCM_MULTICAST_ERROR,
	UCM_ADDR_CHANGE,
	UCM_TIMEWAIT_EXIT,
	UCM_ADDRINFO_RESOLVED,
	UCM_ADDRINFO_ERROR,
	UCM_USER,
	UCM_INTERNAL,
};

/* One open rdma_cm file. */
struct cm_channel {
	struct event_queue events;
	struct list ids; /* struct cm_id, by channel_node */
	uint32_t users;	 /* the open descriptor, and each thread in a command; atomic */

	struct opener opener; /* with --strict, nobody else may use it */

	/* For late_readers.c. */
	bool has_waited; /* some thread has slept here for an event */
	/* The thread that took a DISCONNECTED after a wait, until it asks for the next event; or 0.
	 */
	pthread_t returning;
	/* The thread that took the last event, if it did not wait here and so may poll; or 0. */
	pthread_t poller;
};

enum id_state {
	ID_IDLE,
	ID_BOUND,
	ID_RESOLVING, /* waits for the next hop's MAC address */
	ID_ADDRESS_RESOLVED,
	ID_ROUTE_RESOLVED,
	ID_LISTENING,
	ID_CONNECTING, /* from the request on, whatever the agent's state */
};

/* What the two ends have agreed on, and what the QP is to be given. */
struct agreement {
	bool known; /* the peer has spoken */
	uint32_t remote_qpn;
	uint32_t own_psn, remote_psn;		      /* the first that each expects */
	uint8_t responder_resources, initiator_depth; /* READs and atomics in flight, in and out */
	uint8_t retry_count, rnr_retry_count;	      /* for our QP */
};

/* An id's wait for its next hop. */
struct resolution {
	struct list node;	 /* on the resolver's list while it lasts */
	struct cm_address bound; /* the id's source before the route chose one */
	nanos began, deadline;	 /* the wait ends with ADDR_ERROR at the deadline */
	nanos next_probe;	 /* when to make the kernel ask again */
};

/* What the subnet administrator is asked, in an InfiniBand lab. */
struct sa_question {
	struct list node; /* on a list of devfs/subnet.c while it is open; a join, while it holds */
	struct message_sa asked;
};

struct cm_id {
	uint32_t number;	    /* the program's handle */
	uint64_t uid;		    /* its cookie; 0 for a request that it has not accepted */
	struct cm_channel *channel; /* where its events go */
	struct list channel_node;
	struct list events;	  /* its unread ones, as struct id_event */
	struct list memberships;  /* its multicast groups */
	uint32_t events_reported; /* librdmacm waits for as many acknowledgements at its destruction
				   */
	/* For --check: its process, and the first event since all were last acknowledged. */
	pid_t creator;
	enum ucm_event oldest_event;
	struct table_entry by_handle; /* the agent's handle; 0 if the agent does not know the id */

	enum id_state state;
	uint8_t qp_type;  /* enum ibv_qp_type, in RDMA_PS_IB; 0 in the other spaces */
	bool unread;	  /* a request whose event the program has yet to take */
	bool connected;	  /* so a lost session gives DISCONNECTED */
	bool passive;	  /* it came with a request */
	bool established; /* both ends have confirmed it */
	bool ended;	  /* its connection was refused, has timed out, or is being taken down */
	struct cm_address source; /* what it is bound to */
	struct ip_endpoint destination;
	uint32_t scope;		/* of link-local addresses */
	int gid_index;		/* -1 until the id has a device */
	uint32_t life;		/* of that device: see client/plugs.h */
	bool removed;		/* with its device, so it can only be destroyed */
	struct gid_use gid_use; /* of that index: see id_use_gid() */
	bool is_probe;		/* it is bound to the wildcard of AF_IB, and so can do nothing */
	bool to_wildcard;	/* the program named no address for the peer */
	bool lacks_interface;	/* on Linux it would: see id_check_route() */
	struct route route;	/* to the peer, once the address is resolved */
	uint8_t mtu;		/* enum ibv_mtu */
	uint8_t rate;		/* enum ibv_rate */
	uint8_t tos;		/* the route's traffic class, once that is resolved */
	uint8_t ack_timeout;	/* the exponent that ibv_modify_qp() takes */
	bool one_family_set, ack_timeout_set; /* the program has set these options itself */
	uint32_t qkey;			      /* for a datagram id's QP */
	struct agreement agreed;
	struct resolution resolution;
	struct sa_question path_question;
};

/* An id's place in one multicast group. */
struct membership {
	struct list node; /* in the id's `memberships` */
	uint32_t number;  /* the program's handle */
	struct cm_id *id;
	uint64_t uid;		  /* the program's cookie */
	uint32_t events_reported; /* as for an id */
	struct sa_question join;
	bool joined; /* the administrator has said so */
};

/* An event that the program has yet to read. */
struct id_event {
	struct event event;  /* its place in the channel's queue */
	struct list id_node; /* in the id's `events` */
	struct cm_id *id;
	struct cm_id *request;		     /* the new id of a connection request */
	struct membership *membership;	     /* of a join */
	struct rdma_ucm_event_resp response; /* what the program gets */
};

void ids_lock(void);
/* Also wakes the readers of the events that were raised. */
void ids_unlock(void);

static inline bool id_is_xrc(const struct cm_id *id)
{
	return id->qp_type == IBV_QPT_XRC_SEND || id->qp_type == IBV_QPT_XRC_RECV;
}

static inline bool id_is_datagram(const struct cm_id *id)
{
	return id->source.space == RDMA_PS_UDP;
}

/* Returns NULL without memory, or past the limit. */
struct cm_id *id_create(struct cm_channel *channel, uint16_t space, uint64_t uid);
/* Also destroys the requests that a listener's program has not read. */
void id_destroy(struct cm_id *id);

/* Calls `visit` for each id of the process, unless another thread has the lock. */
void ids_try_visit(void (*visit)(const struct cm_id *id));

/* By the program's number, and by the agent's handle. Each returns NULL if there is none. */
struct cm_id *id_find(const struct cm_channel *channel, uint32_t number);
struct cm_id *id_find_by_handle(uint32_t handle);
/* Linux's errno for a number that id_find() does not find. */
int id_miss_error(uint32_t number);
void id_set_handle(struct cm_id *id, uint32_t handle);
/* After a change of its `gid_index`. */
void id_use_gid(struct cm_id *id);
/* Ends the ids whose device has been unplugged, each with DEVICE_REMOVAL. Takes the lock. */
void ids_remove_unplugged(void);
/* Its unread events and requests go with it. */
void id_move(struct cm_id *id, struct cm_channel *channel);

/* The agent no longer knows any id. `report_loss`, which may be NULL, is called for each that it
 * knew.
 */
void ids_forget_agent(void (*report_loss)(struct cm_id *id));

/*
 * The session whose notices are being read. Ids speak in no other: a new agent would mistake their
 * handles, and nobody would hear its answers.
 */
extern uint32_t ids_session;

/* Sends a command about the id to the agent. Returns 0 or an errno. */
int id_call(const struct cm_id *id, enum cm_what what, struct message *message);

/* Queues an event, whose response the caller may fill in further. Returns NULL without memory. */
struct id_event *id_raise(struct cm_id *id, enum ucm_event type, int status);
/* Hands the channel's oldest event to the program. Returns whose it was, or NULL. */
struct cm_id *id_take_event(struct cm_channel *channel, struct rdma_ucm_event_resp *response);

/* As for ids. Destroying one also withdraws its unread events. */
struct membership *membership_create(struct cm_id *id, uint64_t uid);
/* Queues the event of a join, which has failed unless `status` is 0. */
struct id_event *membership_raise(struct membership *membership, int status);
struct membership *membership_find(const struct cm_channel *channel, uint32_t number);
void membership_destroy(struct membership *membership);
