/* What the agent tells a running process to do, and what the process reports back. */
#pragma once
#include "abi/objects.h"
#include "abi/report.h"
#include "abi/settings.h"
#include "base/whoami.h"

enum device_command_kind {
	DEVICE_COMMAND_RESCAN,	    /* a port or an interface may have changed */
	DEVICE_COMMAND_FAIL_QP,	    /* `urnic fault qp` */
	DEVICE_COMMAND_FAIL_DEVICE, /* `urnic fault fatal` */
	DEVICE_COMMAND_HOLD_QP,	    /* `urnic fault hold` */
	DEVICE_COMMAND_RELEASE_QP,  /* `urnic fault release` */
	DEVICE_COMMAND_REPORT,	    /* its QPs and CQs: see abi/report.h */
	DEVICE_COMMAND_LIST,	    /* its objects, as struct object_facts */
	DEVICE_COMMAND_EXPLAIN,	    /* a line of the agent's own */
	/* The agent carries these out itself, and then commands a rescan. */
	DEVICE_COMMAND_PORT_DOWN,
	DEVICE_COMMAND_PORT_UP,
	DEVICE_COMMAND_UNPLUG,
	DEVICE_COMMAND_REPLUG,
};

struct device_command {
	uint32_t what;	   /* enum device_command_kind */
	uint32_t process;  /* the agent's number for it; 0 in a request for all */
	uint32_t devices;  /* a bit for each; in a rescan, those that are down */
	uint32_t qpn;	   /* for the commands on a QP; 0 releases all */
	uint32_t thorough; /* a report is to have events, threads and lost QPs too */
	/* For DEVICE_COMMAND_LIST. */
	uint32_t kinds;	       /* a bit for each enum listed_kind */
	uint32_t with_keys;    /* regions are to show their keys */
	uint32_t first_number; /* of the process's block; the agent sets it */
	char line[400];	       /* for DEVICE_COMMAND_EXPLAIN */
};

/* A process that has a device or an rdma_cm channel open, as the agent knows it. */
struct process_facts {
	uint32_t process;		/* in a request, the one after which to go on */
	int32_t pid;			/* 0 in a PID namespace that the agent cannot see */
	uint8_t devices, infiniband;	/* as in its settings */
	uint8_t stopped;		/* by a signal or a debugger */
	char command[16];		/* its name, as the kernel has it */
	char name[NAME_PREFIX_MAX + 1]; /* what its devices' names begin with */
	uint8_t only_cm;		/* it has no device open */
	struct whoami whoami;
	uint32_t lane_count;
	uint16_t lanes[MAX_LANES]; /* its lane ids */
};
