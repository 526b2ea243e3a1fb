/*
 * `urnic fault hold` and `release`, and hold rules, among the other work. A QP that is held must
 * touch no memory and say nothing, and a request that a rule holds must not begin before its time.
 */
#pragma once

#include "hosts.h"

/* Gives the engine its gates, if the seed has holds. The engine has no QP yet. */
void holds_equip(struct host *host);
/* Lets holds happen from now on, and returns when the last will be over. */
nanos holds_begin(void);
/* No more begin. */
void holds_end(void);

/* The program has just acted, which is when a hold may begin. */
void holds_consider(struct end *end);
/* Checks the end, and releases it if that is due. */
void holds_act(struct end *end);
nanos holds_next(const struct end *end);

/* A store that is empty. At times it has room for only a few packets. */
struct packet_store *holds_new_store(uint32_t index);
