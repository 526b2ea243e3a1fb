/* Visits the agent of each host, in turn or all at once. */
#include "cli/survey.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/lab/hosts.h"
#include "cli/stat_words.h"
#include "host/interfaces.h"

/* Each needs a few descriptors. */
#define MAX_VISITORS 64

bool survey_choose(const char *name, uint32_t *only)
{
	*only = name && lab_is_here("--host") ? host_named(name) : 0;
	return !name || *only;
}

/* Each rail has its device, even before a program opens it. */
static void add_rails(struct surveyed_host *host)
{
	struct snapshot *snapshot = &host->snapshot;
	char interface[IF_NAMESIZE];

	if (snapshot->device_count)
		snapshot->device_count = MAX(snapshot->device_count, lab->rails);
	for (uint32_t device = 0; device < snapshot->device_count; device++) {
		snprintf(interface, sizeof(interface), RAIL_INTERFACE, device % lab->rails);
		host->cut |= (uint32_t)!interface_has_carrier(interface) << device;
	}
}

static bool list_hosts(struct survey *survey, uint32_t only)
{
	uint32_t count = lab && !only ? lab->hosts : 1;

	*survey = (struct survey){ .hosts = calloc(count, sizeof(*survey->hosts)) };
	if (!survey->hosts) {
		log_line("cannot list the hosts: %m");
		return false;
	}
	survey->count = count;
	for (uint32_t i = 0; lab && i < count; i++)
		survey->hosts[i].number = only ?: i + 1;
	return true;
}

/* Moves the calling thread to that host. */
static bool visit(struct surveyed_host *host, bool (*take)(struct snapshot *snapshot))
{
	if ((lab && !host_enter_network(host->number)) || !take(&host->snapshot))
		return false;
	if (lab)
		add_rails(host);
	return true;
}

bool survey_take(struct survey *survey, uint32_t only)
{
	bool ok = list_hosts(survey, only);

	for_each_host(host, survey)
		ok = ok && visit(host, snapshot_take);
	return ok;
}

int by_cq_number(const void *a, const void *b)
{
	const struct cq_facts *one = a, *other = b;

	return (one->number > other->number) - (one->number < other->number);
}

int by_event(const void *a, const void *b)
{
	const struct event_facts *one = a, *other = b;
	const uint32_t keys[][5] = {
		{ (uint32_t)one->queue, one->mark, one->subject, one->type, one->awaited_acks },
		{ (uint32_t)other->queue, other->mark, other->subject, other->type,
		  other->awaited_acks },
	};

	return memcmp(keys[0], keys[1], sizeof(*keys));
}

static bool examine(struct surveyed_host *host, bool thorough)
{
	struct snapshot *snapshot = &host->snapshot;
	struct device_command command = { .what = DEVICE_COMMAND_REPORT, .thorough = thorough };

	if (!visit(host, thorough ? snapshot_take_all : snapshot_take) ||
	    !snapshot_command(snapshot, command, 0))
		return false;
	for (const struct process_entry *entry = snapshot->processes;
	     entry < snapshot->processes + snapshot->process_count; entry++) {
		if (!entry->records)
			continue;
		qsort(entry->qps, entry->count, sizeof(*entry->qps), by_qp_number);
		qsort(entry->cqs, entry->cq_count, sizeof(*entry->cqs), by_cq_number);
		qsort(entry->events, entry->event_count, sizeof(*entry->events), by_event);
	}
	return snapshot_list_ids(snapshot);
}

/* Threads share the hosts, or the waits for busy and stopped processes would add up. */
struct tour {
	struct survey *survey;
	bool thorough;
	uint32_t begun; /* counts the hosts; atomic */
	bool failed;	/* atomic */
};

static void *go_on_tour(void *argument)
{
	struct tour *tour = argument;

	for (uint32_t place; !load_relaxed(&tour->failed) &&
			     (place = atomic_add(&tour->begun, 1) - 1) < tour->survey->count;)
		if (!examine(&tour->survey->hosts[place], tour->thorough))
			store_relaxed(&tour->failed, true);
	return NULL;
}

bool survey_examine(struct survey *survey, uint32_t only, bool thorough)
{
	struct tour tour = { .survey = survey, .thorough = thorough };
	pthread_t visitors[MAX_VISITORS];
	uint32_t count = 0;

	if (!list_hosts(survey, only))
		return false;
	while (lab && count < MIN(survey->count, MAX_VISITORS) &&
	       !pthread_create(&visitors[count], NULL, go_on_tour, &tour))
		count++;
	if (!count)
		go_on_tour(&tour);
	while (count)
		pthread_join(visitors[--count], NULL);
	return !tour.failed;
}

void survey_free(struct survey *survey)
{
	for_each_host(host, survey)
		snapshot_free(&host->snapshot);
	free(survey->hosts);
	*survey = (struct survey){ 0 };
}
