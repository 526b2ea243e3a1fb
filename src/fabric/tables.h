/* What a subnet manager sets in an InfiniBand fabric. Zeros are the state after power-on. */
#pragma once

#include <infiniband/verbs.h>

#include "base/limits.h"
#include "wire/route.h"

#define MAX_SWITCH_PORTS 254
#define MAX_FABRIC_GROUPS 1024 /* multicast LIDs */
#define PORT_GUIDS 8
#define PORT_INFO_SIZE 64
#define SERVICE_LEVELS 16
#define MANAGEMENT_LANE 15
#define EIGHT_LANES 4 /* the code for virtual lanes 0 to 7 */
#define ARBITRATION_ENTRIES 8

/* One port's PortInfo. Only a node's end port has an address. */
struct port_settings {
	uint64_t management_key, prefix;
	nanos lease_ends; /* when a wrong management key has started the lease; or 0 */
	uint16_t lid, manager_lid;
	uint8_t lmc, manager_sl, key_protection;
	uint8_t mtu;	     /* enum ibv_mtu */
	uint8_t operational; /* the code for how many virtual lanes it uses */
	bool runs_manager;   /* a program has its issm file open */
	uint16_t wrong_keys;
	uint32_t reregistrations;	    /* counts the manager's requests for one */
	uint8_t remembered[PORT_INFO_SIZE]; /* the fields that only have to be read back */
};

/* A port starts with all its lanes. OpenSM would retrain a link to change that. */
static inline uint8_t port_lanes_code(const struct port_settings *settings)
{
	uint8_t code = load_relaxed(&settings->operational);

	return code ? code : EIGHT_LANES;
}

/* A host's device on one rail: the physical function, or one of its virtual ones. */
struct function {
	uint16_t pkeys[MAX_PKEYS];
	uint16_t partitions[MAX_PKEYS]; /* of a virtual one: those that it is given */
};

/* The last packet that a port has refused for its P_Key. */
struct offence {
	uint32_t count;
	uint32_t source_qp, dest_qp;
	uint16_t slid, dlid, pkey;
	uint8_t sl;
};

struct host_tables {
	struct function functions[MAX_DEVICES];
	uint64_t aliases[PORT_GUIDS]; /* the GUIDInfo table; its first entry is not used */
	struct offence offence;
	uint64_t listeners[MAX_LANE_IDS / 64]; /* a bit for each lane that is in a group */
};

struct switch_tables {
	uint16_t unicast_top, multicast_top;
	uint8_t life_time;
	bool port_changed;  /* since the manager last cleared this */
	uint32_t traps;	    /* counts the changes of its links */
	uint32_t repressed; /* that count, at the last trap that the manager has confirmed */
	uint16_t pkeys[MAX_PKEYS];
	uint8_t exits[MULTICAST_LID]; /* by LID: the port's number plus 1, so 0 for no route */
	uint16_t groups[MAX_FABRIC_GROUPS][16]; /* by multicast LID: a bit for each port */
};

struct lane_tables {
	uint8_t arbitration[2][2 * ARBITRATION_ENTRIES]; /* of low priority, and of high */
	/* By the port that a packet has come in on: four bits for each service level. */
	uint8_t of_level[MAX_SWITCH_PORTS + 1][SERVICE_LEVELS / 2];
};
