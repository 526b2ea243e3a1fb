/* Reads the host's name, and the variables in which launchers give a rank. */
#include "base/whoami.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "base/text.h"

#define UNKNOWN (-2)

/* A launcher that is usually started by another comes before it. */
static const struct {
	const char *rank;
	const char *witness; /* must be set too, since RANK alone may mean anything */
} variables[] = {
	{ .rank = "RANK", .witness = "LOCAL_RANK" },
	{ .rank = "OMPI_COMM_WORLD_RANK" },
	{ .rank = "MV2_COMM_WORLD_RANK" },
	{ .rank = "PMI_RANK" },
	{ .rank = "PMIX_RANK" },
	{ .rank = "RANK", .witness = "WORLD_SIZE" },
	{ .rank = "SLURM_PROCID" },
};

static int32_t own_rank = UNKNOWN;

static int32_t read_rank(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *text = getenv(variables[i].rank);
		long rank;

		if (text && (!variables[i].witness || getenv(variables[i].witness)) &&
		    text_read_number(text, 0, INT32_MAX, &rank))
			return (int32_t)rank;
	}
	return NO_RANK;
}

void whoami_learn(void)
{
	store_relaxed(&own_rank, read_rank());
}

struct whoami whoami(void)
{
	struct utsname system = { 0 };

	if (load_relaxed(&own_rank) == UNKNOWN)
		whoami_learn();

	struct whoami self = { .rank = load_relaxed(&own_rank) };

	uname(&system);
	snprintf(self.host, sizeof(self.host), "%s", system.nodename);
	return self;
}
