/* What runs on this host, as the agent and the processes themselves report it. */
#pragma once
#include "control/protocol.h"

struct process_entry {
	struct process_facts facts;
	bool asked, answered;
	uint32_t affected;
	uint32_t qp_count;
	struct qp_facts *qps;
};

struct census {
	nanos taken_at;
	uint32_t process_count;
	struct process_entry *processes;
	uint32_t device_count;
	struct message_port devices[MAX_DEVICES];
};

/* Lists the devices and processes: none if no agent runs. Returns false after a line on stderr. */
bool census_take(struct census *census);

/* Gives the order to the process with this pid, or with 0 to all, and collects the reports. */
bool census_order(struct census *census, struct order order, pid_t pid);

void census_free(struct census *census);
