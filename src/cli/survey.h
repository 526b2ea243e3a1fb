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

/*
 * The same, with each process's report and the rdma_cm ids. The facts are sorted by the functions
 * below, and by by_qp_number().
 */
bool survey_examine(struct survey *survey, uint32_t only, bool thorough);

int by_cq_number(const void *a, const void *b);
/* Events are equal only if none was taken from their queue between them. */
int by_event(const void *a, const void *b);

/* Also after a failure. */
void survey_free(struct survey *survey);
