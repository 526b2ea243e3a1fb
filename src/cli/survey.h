/* A snapshot of each host that a command is about: this one, or those of the lab. */
#pragma once
#include "client/snapshot.h"

struct surveyed_host {
	uint32_t number; /* in the lab; 0 outside one */
	uint32_t cut;	 /* a bit for each device whose rail has no carrier */
	struct snapshot snapshot;
};

struct survey {
	uint32_t count;
	struct surveyed_host *hosts;
};

#define for_each_host(host, survey)                        \
	for (struct surveyed_host *host = (survey)->hosts; \
	     host < (survey)->hosts + (survey)->count; host++)

/* Reads the value of --host, or gives 0 for NULL. Returns false after a line on stderr. */
bool survey_choose(const char *name, uint32_t *only);

/*
 * Takes that host, or with 0 all. In a lab, it leaves this process in the network of the last.
 * Returns false after a line on stderr.
 */
bool survey_take(struct survey *survey, uint32_t only);

/* Also after a failure. */
void survey_free(struct survey *survey);
