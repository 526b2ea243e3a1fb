/* What runs on this host, as the agent and the processes themselves report it. */
#pragma once
#include "abi/protocol.h"

struct process_entry {
	struct process_facts facts; /* as the agent knows it */
	bool asked, answered;	    /* it was sent the command; its report has come */
	bool facts_lost;	    /* its report came without them */
	bool newly_silent; /* it is there but gave no answer, for the first time in a row */
	uint32_t affected; /* how many QPs or contexts a fault has hit */
	/* What it has reported. The command says which kind of facts those are. */
	uint32_t count;
	size_t size; /* of their mapping */
	union {
		void *records;
		struct qp_facts *qps;
		struct object_facts *objects;
	};
	/* The rest of a DEVICE_COMMAND_REPORT's answer. */
	uint32_t cq_count, event_count;
	struct cq_facts *cqs;
	struct event_facts *events;
	struct activity activity;
};

struct snapshot {
	nanos taken_at;
	uint32_t process_count;
	struct process_entry *processes; /* those that have a device open */
	uint32_t device_count;		 /* 0 if no agent runs */
	int socket;			 /* to the agent, if one runs; not the process's session */
	struct message_port devices[MAX_DEVICES]; /* each port's counters and state */
	uint32_t id_count;
	struct object_facts *ids; /* of rdma_cm, after snapshot_list_ids() */
};

/* Lists the devices and processes: none if no agent runs. Returns false after a line on stderr. */
bool snapshot_take(struct snapshot *snapshot);
/* The same, with the processes that have only an rdma_cm channel. A thorough report has them. */
bool snapshot_take_all(struct snapshot *snapshot);

/* Sends the command to the process with this pid, or with 0 to all, and collects the reports. */
bool snapshot_command(struct snapshot *snapshot, struct device_command command, pid_t pid);

/* Adds the rdma_cm ids. Returns false after a line on stderr. */
bool snapshot_list_ids(struct snapshot *snapshot);

/* Who had this lane id last. Returns false if the agent does not know. */
bool snapshot_last_owner(const struct snapshot *snapshot, uint32_t lane_id,
			 struct process_facts *facts);

/* Sends the request, and overwrites it with the reply. Returns false after a line on stderr. */
bool snapshot_rules(const struct snapshot *snapshot, struct message_rules *request);

/* Also after a failure. */
void snapshot_free(struct snapshot *snapshot);

/* One request, on a connection of its own. Starts no agent, and gives ECONNRESET if none runs. */
int snapshot_ask(struct message *message);
