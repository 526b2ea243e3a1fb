/* Seeded damage to entries and commands. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Seeds the others from TEST_SEED. Returns TEST_ROUNDS, or else `rounds`. */
uint32_t begin_random(uint32_t rounds);
/* From 0 to `bound` - 1. */
uint32_t pick(size_t bound);
/* Changes up to three places, or none. */
void damage(uint8_t *bytes, size_t length);
