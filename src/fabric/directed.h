/* The way of a management datagram. One with a directed route names each port that it leaves by. */
#pragma once

#include "fabric/forward.h"
#include "wire/management.h"

/*
 * Finds the way of any datagram from a node. `route` gives its LID and its service level. A
 * directed route may begin and end with a part that goes by LIDs, and its way back is noted in
 * both.
 */
void fabric_direct(struct fabric *fabric, uint32_t from, struct route *route, uint8_t mad[MAD_SIZE],
		   struct fabric_path *path);
