/* The subnet management agent of every node: it answers a manager's Gets and Sets from the model.
 */
#pragma once

#include "fabric/port_info.h"
#include "wire/management.h"

/* Who is asked. */
struct sma {
	struct fabric *fabric;
	uint32_t node;
	struct port_query query;
	nanos now;

	/* Only of a host. */
	const char *description;
	uint32_t function; /* a virtual one shows its own GUID and P_Keys */
	uint64_t node_guid, port_guid;
};

/*
 * Turns a Get or a Set into its response, in place. Returns false if it gets none: its management
 * key is wrong, or it is of another method.
 */
bool sma_answer(const struct sma *sma, uint8_t mad[MAD_SIZE]);

/* Once that response is on its way, takes down the link that the Set has asked for. */
void sma_finish(const struct sma *sma, const uint8_t request[MAD_SIZE],
		const uint8_t response[MAD_SIZE]);

/* Gives a host's virtual functions those of the physical one's P_Keys that are meant for them. */
void sma_share_pkeys(struct host_tables *tables);
