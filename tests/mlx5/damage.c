#include "damage.h"

#include <stdlib.h>
#include <string.h>

static uint32_t from_environment(const char *name, uint32_t otherwise)
{
	const char *text = getenv(name);

	return text ? (uint32_t)strtoul(text, NULL, 0) : otherwise;
}

uint32_t begin_random(uint32_t rounds)
{
	srand48(from_environment("TEST_SEED", 1));
	return from_environment("TEST_ROUNDS", rounds);
}

uint32_t pick(size_t bound)
{
	return (uint32_t)((uint32_t)mrand48() % bound);
}

void damage(uint8_t *bytes, size_t length)
{
	for (uint32_t left = length ? pick(4) : 0; left; left--) {
		size_t at = pick(length);
		uint32_t how = pick(4);

		if (how == 0)
			bytes[at] ^= (uint8_t)(1 << pick(8));
		else if (how == 1)
			bytes[at] = (uint8_t)pick(256);
		else if (how == 2) /* The last byte of a big-endian word is its lowest. */
			bytes[at | 3] += (uint8_t)(pick(17) - 8);
		else
			memset(bytes + (at & ~3UL), pick(2) ? 0xff : 0, sizeof(uint32_t));
	}
}
