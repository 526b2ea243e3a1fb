/* What the agent tells a running process to do, and what the process reports back. */
#pragma once
#include "abi/objects.h"
#include "abi/settings.h"
#include "wire/route.h"

enum device_command_kind {
	DEVICE_COMMAND_RESCAN, /* a port or an interface may have changed */
	DEVICE_COMMAND_FAIL_QP,
	DEVICE_COMMAND_FAIL_DEVICE,
	DEVICE_COMMAND_REPORT,	/* its QPs, as struct qp_facts */
	DEVICE_COMMAND_LIST,	/* its objects, as struct object_facts */
	DEVICE_COMMAND_EXPLAIN, /* a line of the agent's own */
	/* The agent carries these out itself, and then commands a rescan. */
	DEVICE_COMMAND_PORT_DOWN,
	DEVICE_COMMAND_PORT_UP,
};

struct device_command {
	uint32_t what;	  /* enum device_command_kind */
	uint32_t process; /* the agent's number for it; 0 in a request for all */
	uint32_t devices; /* a bit for each; in a rescan, those that are down */
	uint32_t qpn;
	/* For DEVICE_COMMAND_LIST. */
	uint32_t kinds; /* a bit for each enum listed_kind */
	uint32_t with_keys;
	uint32_t first_number; /* of the process's block; the agent sets it */
	char line[400];
};

/* A process that has a device open, as the agent knows it. */
struct process_facts {
	uint32_t process; /* in a request, the one after which to go on */
	int32_t pid;	  /* 0 in a PID namespace that the agent cannot see */
	uint8_t devices, infiniband;
	uint8_t stopped; /* by a signal or a debugger */
	char command[16];
	char name[NAME_PREFIX_MAX + 1];
};

/* What one QP has done since it was last reset. Bytes are payload, repeats included. */
struct qp_facts {
	uint32_t qpn, dest_qp;
	uint8_t service, state, device;
	uint8_t connected, shared_receives;
	struct route route;
	uint32_t send_used, send_depth, recv_used, recv_depth;
	uint64_t bytes_sent, bytes_received;
	uint64_t retransmissions, rnr_waits;
};

#define FACTS_PER_REPORT 64

/* Sent up to its last QP or object. One with none is the process's last. */
struct report {
	uint32_t process;
	uint32_t affected; /* in the last: how many QPs or contexts the order has failed */
	union {
		struct qp_facts qps[FACTS_PER_REPORT];
		struct object_facts objects[FACTS_PER_REPORT];
	};
};

#define REPORT_HEADER_SIZE offsetof(struct report, qps)
