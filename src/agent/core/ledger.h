/*
 * The ledger: what the next agent needs to know of this one's state, in memory that the vault
 * keeps. The agent may be killed between any two instructions, so a record is replaced whole or not
 * at all.
 */
#pragma once
#include "base/counters.h"
#include "base/limits.h"

/* In bytes. With its header, a record takes 2 KiB. */
#define RECORD_SIZE 2040

/* In the order in which they are restored. */
enum record_kind {
	RECORD_NONE,
	RECORD_PORT_SOCKET,
	RECORD_CLIENT,
	RECORD_ENDPOINT,
	RECORD_UMAD,
	RECORD_MAD_AGENTS,
	RECORD_MAD_REQUEST,
};

/* A record's place in the ledger; 0 for none. */
typedef uint32_t record_id;

/* Single numbers, which are changed in place. */
struct ledger {
	uint64_t lineage;     /* see struct session */
	uint64_t tree_secret; /* in the names of the sysfs trees */
	uint64_t last_notice; /* the sequence number of the last notice to any client */
	/* The last of each kind of number that was given out. */
	uint32_t last_client, last_handle, last_lane_id, last_mad_tag;
	uint32_t lane_id_owners[MAX_LANE_IDS]; /* clients' numbers */
	struct counters counters[MAX_DEVICES]; /* see device_counters() */
};

/* NULL until ledger_open(). */
extern struct ledger *ledger;

/* What the agent has counted for a device, and what its closed lanes had. */
static inline struct counters *device_counters(uint32_t device)
{
	return &ledger->counters[device % MAX_DEVICES];
}

/* Takes the vault's ledger, or makes one. Returns 0 or an errno. */
int ledger_open(void);

/* Returns an empty record, or 0 if there is no memory. */
record_id ledger_reserve(void);
/* Replaces the record. LEDGER_WRITE() also checks the size when it is compiled. */
void ledger_write(record_id id, enum record_kind kind, const void *data, size_t size);
/* Sets *id to 0, and ignores that value. */
void ledger_erase(record_id *id);

#define LEDGER_WRITE(id, kind, data)                                                \
	({                                                                          \
		_Static_assert(sizeof(*(data)) <= RECORD_SIZE, "fits in a record"); \
		ledger_write(id, kind, data, sizeof(*(data)));                      \
	})

/* Offers each record of a kind, and erases those for which `restore` returns false. */
void ledger_restore(enum record_kind kind, bool (*restore)(record_id id, const void *data));
