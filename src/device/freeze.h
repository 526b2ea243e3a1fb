/* Stopping all lanes: for fork(), and for a region whose memory goes. */
#pragma once

#include "client/fork.h"
#include "memory/keys.h"

/* They lock every lane, and in the child cut each off. */
extern const struct fork_hooks lane_fork_hooks;

/* The quiesce() of the key table. It may be called inside an allocator. */
void card_quiesce(struct key_table *keys, uint32_t key);
