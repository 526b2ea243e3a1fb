/* Gathers the faults that are in force, and prints each as the words that would cause it. */
#include "cli/fault_list.h"

#include <stdlib.h>
#include <unistd.h>

#include "abi/shared_state.h"
#include "base/log.h"
#include "cli/lab/cables.h"
#include "cli/lab/hosts.h"
#include "cli/stat_words.h"
#include "cli/survey.h"
#include "fault/words.h"

struct listing {
	bool json;
	uint32_t count;
	FILE *words; /* of the fault at hand */
	char *text;
	size_t size;
};

/* A fault is printed between begin() and end(). `option` is the one that has set it, or NULL. */
static FILE *begin(struct listing *listing, const char *kind, const char *option)
{
	rewind(listing->words);
	fprintf(listing->words, "%s", kind);
	if (listing->json)
		printf("%s{\"kind\":\"%s\",\"from_option\":%s,", listing->count ? "," : "", kind,
		       option ? "true" : "false");
	listing->count++;
	return listing->words;
}

static void end(struct listing *listing, const char *option)
{
	fputc('\0', listing->words);
	fflush(listing->words);
	if (listing->json)
		fputs("\"words\":\"", stdout);
	print_escaped(listing->text, listing->json);
	if (listing->json)
		fputs("\"}", stdout);
	else if (option)
		printf("  # from %s\n", option);
	else
		putchar('\n');
}

static void end_on_host(struct listing *listing, uint32_t host, const char *option)
{
	if (host)
		fprintf(listing->words, " --host " HOST_NAME, host);
	end(listing, option);
}

/* With 0, those for all processes. Returns false after a line on stderr. */
static bool list_rules(struct listing *listing, const struct surveyed_host *host,
		       const struct process_facts *process, enum rules_what which)
{
	const char *option = which == RULES_GET_INITIAL ? "--fault" : NULL;
	struct message_rules reply = { .what = which,
				       .process = process ? process->process : ALL_PROCESSES };

	if (!snapshot_rules(&host->snapshot, &reply))
		return false;
	if (!reply.rules.count)
		return true;
	fputc(' ', begin(listing, "rules", option));
	fault_rules_print(listing->words, &reply.rules);
	if (process)
		fprintf(listing->words, " --pid %d", process->pid);
	end_on_host(listing, host->number, option);
	return true;
}

static void list_devices(struct listing *listing, const struct surveyed_host *host)
{
	const struct snapshot *snapshot = &host->snapshot;

	for (uint32_t device = 0; device < snapshot->device_count; device++) {
		const struct message_port *port = &snapshot->devices[device];
		const char *const kinds[] = { port->down ? "port-down" : NULL,
					      port->plugs[device] % 2 ? "unplug" : NULL };

		for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
			if (!kinds[i])
				continue;
			fprintf(begin(listing, kinds[i], NULL), " --device %s%u",
				device_prefix(snapshot), device);
			end_on_host(listing, host->number, NULL);
		}
	}
}

static bool list_host(struct listing *listing, struct surveyed_host *host)
{
	struct snapshot *snapshot = &host->snapshot;
	bool ok = list_rules(listing, host, NULL, RULES_GET);

	list_devices(listing, host);
	for (const struct process_entry *entry = snapshot->processes;
	     ok && entry < snapshot->processes + snapshot->process_count; entry++) {
		ok = list_rules(listing, host, &entry->facts, RULES_GET) &&
		     list_rules(listing, host, &entry->facts, RULES_GET_INITIAL);
		for (uint32_t i = 0; i < entry->count; i++) {
			if (!entry->qps[i].held)
				continue;
			fprintf(begin(listing, "hold", NULL), " %#x", entry->qps[i].qpn);
			end_on_host(listing, host->number, NULL);
		}
		if (!entry->answered && entry->facts.stopped)
			log_line("process %d is stopped, so its held QPs are not listed",
				 entry->facts.pid);
	}
	return ok;
}

static void list_place(struct listing *listing, const char *kind, const struct fabric *fabric,
		       const struct fabric_port *port)
{
	fprintf(begin(listing, kind, NULL), " %s", PLACE(fabric, port));
	end(listing, NULL);
}

static bool has_crashed(uint32_t node)
{
	return !node_is_switch(node) && load_relaxed(&lab->crashed[node]);
}

static void list_cable(struct listing *listing, const struct fabric *fabric,
		       const struct fabric_port *port)
{
	if (port_is_blocked(port, BLOCK_CUT) && !has_crashed(port->node) &&
	    !has_crashed(fabric->ports[port->peer].node))
		list_place(listing, "link-down", fabric, port);

	bool is_first = !memcmp(&port->shape, &lab->first_shape, sizeof(port->shape));
	const char *option = is_first ? "--link" : NULL;

	if (is_first && !port->shape.rate && !port->shape.delay && !port->shape.loss)
		return;
	fprintf(begin(listing, "link", option), " %s ", PLACE(fabric, port));
	link_shape_print(listing->words, &port->shape);
	end(listing, option);
}

static void list_node(struct listing *listing, uint32_t node)
{
	if (has_crashed(node)) {
		fprintf(begin(listing, "crash", NULL), " " HOST_NAME, node);
		end(listing, NULL);
	}
	for_each_rail(fabric, ALL_RAILS) {
		if (node_is_switch(node) &&
		    port_is_blocked(fabric_port(fabric, node, 0), BLOCK_OFF))
			list_place(listing, "switch-down", fabric, fabric_port(fabric, node, 0));
		for (uint32_t number = 1; number <= fabric->nodes[node].port_count; number++) {
			const struct fabric_port *port = fabric_port(fabric, node, number);

			if (port->peer && names_its_cable(fabric, port))
				list_cable(listing, fabric, port);
			if (load_relaxed(&port->storms))
				list_place(listing, "pause-storm", fabric, port);
		}
	}
}

/* Whether `from` is cut off from `to` in that way. A partition both ways is the lower host's. */
static bool is_apart(uint32_t from, uint32_t to, bool one_way)
{
	return load_relaxed(&lab->apart[from][to]) &&
	       load_relaxed(&lab->apart[to][from]) != one_way && (one_way || from < to);
}

static bool have_same_walls(uint32_t one, uint32_t other, bool one_way)
{
	for (uint32_t to = 1; to <= lab->hosts; to++)
		if (is_apart(one, to, one_way) != is_apart(other, to, one_way))
			return false;
	return true;
}

static void print_side(FILE *to, const bool *side)
{
	const char *separator = " ";

	for (uint32_t host = 1; host <= lab->hosts; host++) {
		if (side[host]) {
			fprintf(to, "%s" HOST_NAME, separator, host);
			separator = ",";
		}
	}
}

/* The hosts that are cut off from the same others make one side. */
static void list_partitions(struct listing *listing, bool one_way)
{
	bool listed[MAX_LAB_HOSTS + 1] = { 0 };

	for (uint32_t first = 1; first <= lab->hosts; first++) {
		bool near[MAX_LAB_HOSTS + 1] = { 0 }, far[MAX_LAB_HOSTS + 1] = { 0 }, any = false;

		for (uint32_t host = 1; !listed[first] && host <= lab->hosts; host++)
			any |= far[host] = is_apart(first, host, one_way);
		if (!any)
			continue;
		for (uint32_t host = first; host <= lab->hosts; host++)
			listed[host] |= near[host] = have_same_walls(first, host, one_way);
		print_side(begin(listing, "partition", NULL), near);
		print_side(listing->words, far);
		fputs(one_way ? " --one-way" : "", listing->words);
		end(listing, NULL);
	}
}

bool faults_list(bool json)
{
	struct listing listing = { .json = json };
	struct survey survey;
	bool ok = survey_take(&survey, 0);

	for_each_host(host, &survey)
		ok = ok &&
		     snapshot_command(&host->snapshot,
				      (struct device_command){ .what = DEVICE_COMMAND_REPORT }, 0);
	listing.words = ok ? open_memstream(&listing.text, &listing.size) : NULL;
	if (listing.words) {
		fputs(json ? "{\"faults\":[" : "", stdout);
		for_each_host(host, &survey) {
			ok = ok && list_host(&listing, host);
			if (lab)
				list_node(&listing, host->number);
		}
		for (uint32_t i = 0; lab && i < lab_fabrics->switches; i++)
			list_node(&listing, FIRST_SWITCH + i);
		for (int one_way = 0; lab && one_way < 2; one_way++)
			list_partitions(&listing, one_way);
		fputs(json ? "]}\n" : "", stdout);
		fclose(listing.words);
	}
	if (ok && !listing.count && !json && isatty(STDOUT_FILENO))
		puts("no fault is in force");
	free(listing.text);
	survey_free(&survey);
	return ok && listing.words;
}
