/*
 * The page faults of --hostile. A card has no page of an on-demand region at first. It answers a
 * request that needs one with an RNR NAK, and has the page by the time of the retry.
 */
#pragma once

#include "engine/state.h"

/* For the first packet of a request. Returns whether it is to get an RNR NAK. */
bool page_fault_strikes(struct qp *qp, const struct packet *packet);

/* The card has these pages of the region from now on. Returns whether it lacked any. Needs no lock.
 */
bool page_faults_resolve(uint32_t key, uintptr_t address, uint64_t length);
