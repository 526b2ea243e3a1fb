/* Visits the agent of each host in turn. */
#include "cli/survey.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/lab/hosts.h"
#include "host/interfaces.h"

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

bool survey_take(struct survey *survey, uint32_t only)
{
	uint32_t count = lab && !only ? lab->hosts : 1;

	*survey = (struct survey){ .hosts = calloc(count, sizeof(*survey->hosts)) };
	if (!survey->hosts) {
		log_line("cannot list the hosts: %m");
		return false;
	}
	while (survey->count < count) {
		struct surveyed_host *host = &survey->hosts[survey->count++];

		host->number = lab ? only ?: survey->count : 0;
		if ((lab && !host_enter_network(host->number)) || !snapshot_take(&host->snapshot))
			return false;
		if (lab)
			add_rails(host);
	}
	return true;
}

void survey_free(struct survey *survey)
{
	for_each_host(host, survey)
		snapshot_free(&host->snapshot);
	free(survey->hosts);
	*survey = (struct survey){ 0 };
}
