/*
 * The messages between a process and the agent. A process sends a request and waits for its
 * reply; what the agent says unasked goes on a second socket. Descriptors travel alongside.
 */
#pragma once

#include "abi/device_command.h"
#include "abi/port_info.h"
#include "base/counters.h"
#include "wire/mad.h"
#include "wire/records.h"

/* Changes with any message, the shared state or the rings. */
#define PROTOCOL_VERSION 0x75720010
#define MESSAGE_MAX_FDS MAX_NETDEVS

enum message_type {
	/* With the vault, if the process resumes a session; and then, if it can, with its pidfd. */
	MESSAGE_HELLO,
	/* Replies with a lane id, and a socket for each interface. */
	MESSAGE_OPEN_LANE,
	/* Replies with the memory that holds the shared state and the rings. */
	MESSAGE_SHARED_STATE,
	/* Replies with the vault. */
	MESSAGE_VAULT,
	/* The agent is to stay for as long as this process lives, whatever it executes. */
	MESSAGE_STAY,
	/* A lane joins or leaves a multicast group. */
	MESSAGE_JOIN,
	MESSAGE_LEAVE,
	/* Replies with the root of a tree that describes this port info, with fresh counters. */
	MESSAGE_SYSFS,
	/* Replies with a device's counters, and whether its port is forced down. */
	MESSAGE_COUNTERS,
	/*
	 * Replies with the socket on which the connection manager's notices come, from after
	 * `sequence`.
	 */
	MESSAGE_OPEN_NOTICES,
	/* A command to the connection manager, or a notice from it. */
	MESSAGE_CM,
	/* A command on an open umadN. */
	MESSAGE_MAD,
	/* A question for the subnet administrator, or a notice with its answer. */
	MESSAGE_SA,
	MESSAGE_CLOSE_LANE,
	/*
	 * With two packet sockets, for QP1 on the interface: the agent may have no right to open
	 * any.
	 */
	MESSAGE_LEND_FRAMES,
	/* Replies with the socket on which commands come. */
	MESSAGE_OPEN_COMMANDS,
	/*
	 * The agent passes it on to the processes, with the socket for their reports, if there is
	 * one.
	 */
	MESSAGE_COMMAND,
	/* Replies with the next process that has a device or an rdma_cm channel open. */
	MESSAGE_PROCESS,
	/* The rules for this process's CM traffic, with its capture file if it has one. */
	MESSAGE_FILTER,
	/* Before a listen: by this port info, a request's address names its device. */
	MESSAGE_PORT_INFO,
	/* Replies with a memfd that holds a struct object_facts for each rdma_cm id. */
	MESSAGE_LIST_IDS,
	/* A lane takes or gives up an XRC domain or a receive QP. */
	MESSAGE_XRC,
	/* Opens the RoCE port on an interface that has taken the place of a deleted one. */
	MESSAGE_OPEN_PORT,
	/* Replies with the process that was the last to have lanes[0], and may have ended since. */
	MESSAGE_LAST_OWNER,
	/* Sets or gets packet rules. */
	MESSAGE_RULES,
	/* The host crashes: none of the connections that exist now sends anything again. */
	MESSAGE_MUTE,
	/* From a process straight to the sender of a MESSAGE_COMMAND. */
	MESSAGE_REPORT,
	MESSAGE_TYPES,
};

/* The handshake that begins a connection. Most fields repeat the process's settings. */
struct message_hello {
	uint32_t version;  /* first, in every version */
	uint32_t client;   /* not 0 to resume a session; the reply has the new one's */
	uint64_t lineage;  /* see struct session */
	uint32_t headroom; /* an agent that has less makes way for one that this process starts */
	uint32_t netdev_count;
	uint32_t ifindex[MAX_NETDEVS]; /* of each --netdev */
	uint32_t failed_netdev;	       /* in a reply with an error */
	int32_t cm_dscp, cm_pcp, vlan;
	uint8_t devices, infiniband, raw, explain, strict;
	char name[NAME_PREFIX_MAX + 1];
};

/* Opens the socket for commands or for notices. */
struct message_feed {
	uint64_t sequence;    /* of the last notice that the process has had */
	struct whoami whoami; /* the agent keeps it, since a stopped process cannot be asked */
};

/* For the messages about a lane, its groups and its sockets. Each uses some of the fields. */
struct message_lane {
	uint32_t lane_id;
	uint32_t optional;     /* the process can do without this lane */
	uint64_t wake_name;    /* see link/shm/wake.h */
	uint32_t device;       /* the one that the lane belongs to */
	uint32_t ifindex;      /* the interface of a group, or of lent sockets */
	struct in6_addr group; /* to join or to leave */
};

/* A process sends the commands, and the agent the notices. */
enum cm_what {
	CM_COMMAND_BIND, /* makes a handle */
	CM_COMMAND_OPTIONS,
	CM_COMMAND_LISTEN,
	CM_COMMAND_CONNECT,
	CM_COMMAND_ACCEPT,
	CM_COMMAND_REJECT,
	CM_COMMAND_ESTABLISH,
	CM_COMMAND_DISCONNECT,
	CM_COMMAND_READ,  /* the request no longer counts against the backlog */
	CM_COMMAND_ROUTE, /* the id wants to hear if the MAC address in `from` changes */
	CM_COMMAND_DESTROY,
	CM_COMMAND_MALFORMED, /* only to be counted */

	CM_NOTICE_REQUEST, /* makes a handle */
	CM_NOTICE_REPLY,
	CM_NOTICE_ESTABLISHED,
	CM_NOTICE_REJECTED,
	CM_NOTICE_UNREACHABLE,
	CM_NOTICE_DISCONNECTED,
	CM_NOTICE_TIME_WAIT_OVER,
	CM_NOTICE_PEER_MOVED, /* it has another MAC address */
};

/* What an rdma_cm id binds to. */
struct cm_address {
	struct ip_endpoint endpoint;
	uint16_t space;	    /* an RDMA_PS_ value */
	uint8_t reuse;	    /* RDMA_OPTION_ID_REUSEADDR is set */
	uint8_t one_family; /* RDMA_OPTION_ID_AFONLY: the IPv6 wildcard leaves IPv4 out */
};

struct message_cm {
	uint32_t what;	   /* enum cm_what */
	uint32_t handle;   /* the agent's number for the id */
	uint32_t serial;   /* of a command: one that is sent again, to a successor, has the same */
	uint32_t listener; /* of a CM_NOTICE_REQUEST: the handle that it came to */
	uint64_t sequence; /* of a notice; they only grow */
	uint32_t backlog;  /* of a CM_COMMAND_LISTEN */
	uint32_t device;   /* the id's, as far as it has one */
	uint32_t
		came_early; /* of a notice: the connection's request had to wait for its listener */
	int32_t linux_error; /* in the reply to a bind or a listen: a conflict that only Linux sees
			      */
	struct cm_address address;
	struct ip_endpoint peer;   /* of a bind, if that is known already; or else zeroed */
	struct route from;	   /* the way by which a request came */
	struct cm_message message; /* what to send to the peer, or what it sent */
};

enum mad_what {
	MAD_OPEN,      /* with the socket on which its datagrams are to come */
	MAD_OPEN_ISSM, /* likewise, though none come; the port has a manager while it is open */
	MAD_REGISTER,
	MAD_UNREGISTER,
	MAD_SEND, /* with a memfd, if the message is longer than a datagram */
};

/* The requests that a registered agent serves. */
struct mad_interest {
	uint64_t methods[2]; /* a bit for each */
	uint32_t oui;	     /* the company's id, in a vendor's class */
	uint32_t qpn;	     /* 0 or 1 */
	uint8_t class, version;
	uint8_t rmpp; /* the agent cuts and joins its long messages */
};

struct message_mad {
	uint32_t what;		      /* enum mad_what */
	uint32_t agent;		      /* which of the file's registrations; not urnic's agent */
	uint64_t file;		      /* names the open file, by its socket's inode */
	uint32_t timeout_ms, retries; /* of a send that awaits a response */
	uint32_t qpn, qkey;	      /* of a send's destination */
	uint32_t size;		      /* of the message that is sent */
	uint8_t with_pkey;	      /* the file uses the longer header, with a P_Key index */
	struct route route;
	union {
		struct port_info info;	      /* MAD_OPEN and MAD_OPEN_ISSM */
		struct mad_interest interest; /* MAD_REGISTER */
		uint8_t bytes[MAD_SIZE];      /* MAD_SEND */
	};
};

enum sa_what {
	SA_FIND_PATH,
	SA_JOIN,
	SA_LEAVE,	  /* with the serial of its join */
	SA_REGISTER_GUID, /* only the agent asks this */
};

struct message_sa {
	uint32_t what;	 /* enum sa_what */
	uint32_t serial; /* the process's number for the question, which it may ask twice */
	uint32_t device, timeout_ms;
	int32_t error; /* in a notice: 0 or an errno */
	uint64_t mask; /* which fields of the record are set */
	uint8_t record[SA_RECORD_SIZE];
};

enum xrc_what {
	XRC_OPEN_DOMAIN, /* replies with its number */
	XRC_CLOSE_DOMAIN,
	XRC_CREATE_TARGET, /* replies with its number */
	XRC_OPEN_TARGET,
	XRC_CLOSE_TARGET,
};

/* A lane opens each object only once, however many handles its process has. */
struct message_xrc {
	uint32_t what; /* enum xrc_what */
	uint32_t lane_id, domain, target;
	uint32_t open_flags;	     /* O_CREAT and O_EXCL */
	uint64_t file_system, inode; /* of the domain's file; both 0 for none */
};

enum rules_what {
	RULES_SET, /* none for all processes also ends those of single ones */
	RULES_GET,
	RULES_GET_INITIAL, /* those of the process's --fault */
};

struct message_rules {
	uint32_t what;	  /* enum rules_what */
	uint32_t process; /* the agent's number for it, or 0 for all */
	struct fault_rules rules;
};

/* The state of one device's port. */
struct message_port {
	uint32_t device;
	uint32_t down;		    /* `urnic fault` forces it down */
	uint32_t interface_changes; /* counts them; 0 if the agent cannot tell */
	/* For every device: how often it was unplugged or plugged in again. Odd while it is out. */
	uint32_t plugs[MAX_DEVICES];
	struct counters counters; /* summed over all processes */
};

/* Only the member of the union that the type uses is sent. */
struct message {
	uint32_t type;	/* enum message_type */
	int32_t status; /* 0 or an errno, in a reply */
	union {
		struct message_hello hello;
		struct message_feed feed;
		struct message_lane lane;
		struct message_cm cm;
		struct port_info info;
		struct message_mad mad;
		struct message_sa sa;
		struct message_port port;
		struct message_xrc xrc;
		struct device_command command;
		struct fault_rules faults;
		struct message_rules rules;
		struct process_facts process;
		struct report report;
	};
};

/* The descriptors that travel with a message. */
struct fd_list {
	uint32_t count;
	int fds[MESSAGE_MAX_FDS];
};

/* Ignores -1. */
static inline void fd_list_add(struct fd_list *list, int fd)
{
	if (fd >= 0)
		list->fds[list->count++] = fd;
}

/* Closes them all, and empties the list. */
void fd_list_close(struct fd_list *list);

/* Each returns 0 or an errno. `fds` may be NULL. A closed socket gives ECONNRESET. */
int message_send(int socket, const struct message *message, const struct fd_list *fds);
int message_receive(int socket, struct message *message, struct fd_list *fds, int flags);
