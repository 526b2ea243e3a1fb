/* What a switch does with a management datagram that is meant for itself. */
#pragma once

#include "fabric/sma.h"

/*
 * Turns a datagram that has come in at the port `entry` into its response, and *pkey into that of
 * the response. Returns false if there is none; what it has dropped is counted.
 */
bool switch_answer(struct fabric *fabric, uint16_t entry, uint16_t *pkey, uint8_t mad[MAD_SIZE],
		   nanos now);

/* See sma_finish(). */
void switch_finish(struct fabric *fabric, uint16_t entry, const uint8_t request[MAD_SIZE],
		   const uint8_t response[MAD_SIZE]);
