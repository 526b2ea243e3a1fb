/* Cuts, shapes and mends a lab's links and switches, and returns when the programs know of it. */
#include "cli/lab/faults.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/lab/cables.h"
#include "cli/lab/crash.h"
#include "cli/lab/hosts.h"
#include "cli/lab/network.h"
#include "cli/options.h"
#include "cli/survey.h"
#include "cli/trace/marks.h"
#include "fabric/ecmp.h"
#include "fabric/storm.h"
#include "fault/words.h"

#define ALL_HOSTS 0

static const char *one_way;

static int wrong_form(const char *name)
{
	log_line("`urnic fault %s` has too few or too many words: give " LAB_FAULT_FORMS, name);
	return EXIT_USAGE;
}

/* Raising no port changes nothing, but has every process look at its links, and answer. */
static int tell_programs(uint32_t only)
{
	struct survey survey;
	bool ok = survey_take(&survey, only);

	for_each_host(host, &survey)
		ok = ok && snapshot_command(&host->snapshot,
					    (struct device_command){ DEVICE_COMMAND_PORT_UP }, 0);
	survey_free(&survey);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Has the routes and the hosts' interfaces follow the links. */
static bool follow_links(bool all)
{
	for_each_rail(fabric, ALL_RAILS)
		if (!fabric->infiniband)
			ecmp_find_routes(fabric);
	return host_enter_network(SWITCH) && network_follow(all);
}

static void mark_cables(const char *name, const struct cables *cables)
{
	if (!node_is_switch(cables->node))
		mark_own_fault(name, cables->node);
	else
		mark_switch_fault(name, lab_fabrics->nodes[cables->node].label,
				  cables->count == 1 && !cables->whole
					  ? lab_fabrics->ports[*cables->ports].number
					  : 0);
}

static int set_link(char **words)
{
	struct cables cables;

	if (!words[1] || words[2])
		return wrong_form(*words);
	if (!cables_named(words[1], &cables))
		return EXIT_USAGE;
	for_each_rail(fabric, cables.rails)
		for (uint32_t i = 0; i < cables.count; i++)
			cable_plug(fabric, &fabric->ports[cables.ports[i]],
				   text_is(*words, "link-up"));
	if (!follow_links(false))
		return EXIT_FAILURE;
	mark_cables(*words, &cables);
	return tell_programs(lab_fabrics->flat ? cables.node : ALL_HOSTS);
}

static int set_switch(char **words)
{
	struct cables cables;

	if (!words[1] || words[2])
		return wrong_form(*words);
	if (!cables_named(words[1], &cables))
		return EXIT_USAGE;
	if (!cables.whole || !node_is_switch(cables.node)) {
		log_line("'%.60s' is not a switch; %s", words[1],
			 lab_fabrics->flat ? "a lab has switches only with --topology"
					   : "`urnic stat` shows them");
		return EXIT_USAGE;
	}
	for_each_rail(fabric, cables.rails)
		fabric_power_switch(fabric, cables.node, text_is(*words, "switch-up"));
	if (!follow_links(false))
		return EXIT_FAILURE;
	mark_cables(*words, &cables);
	return tell_programs(ALL_HOSTS);
}

static int shape_link(char **words)
{
	char text[FAULT_TEXT_SIZE], problem[FAULT_PROBLEM_SIZE];
	struct cables cables;

	if (!words[1] || !words[2])
		return wrong_form(*words);
	if (!cables_named(words[1], &cables))
		return EXIT_USAGE;
	fault_words_join(text, words + 2);
	for_each_rail(fabric, cables.rails) {
		for (uint32_t i = 0; i < cables.count; i++) {
			struct fabric_port *port = &fabric->ports[cables.ports[i]];
			struct link_shape shape = port->shape;

			if (!link_shape_parse(&shape, text, problem)) {
				log_line("%s", problem);
				return EXIT_USAGE;
			}
			cable_shape(fabric, port, shape);
		}
	}
	mark_cables(*words, &cables);
	return tell_programs(ALL_HOSTS);
}

static int set_storm(char **words)
{
	struct cables cables;
	bool on = true;

	if (!words[1] || (words[2] && words[3]))
		return wrong_form(*words);
	if (words[2] && !text_read_switch(words[2], &on)) {
		log_line("`urnic fault pause-storm` takes a link and then only off, not '%.60s'",
			 words[2]);
		return EXIT_USAGE;
	}
	if (!cables_named(words[1], &cables))
		return EXIT_USAGE;
	for_each_rail(fabric, cables.rails)
		for (uint32_t i = 0; i < cables.count; i++)
			storm_set(fabric, &fabric->ports[cables.ports[i]], on, sys_now());
	if (on)
		store_release(&lab->shaped, true);
	mark_cables(on ? *words : "pause-storm off", &cables);
	return tell_programs(ALL_HOSTS);
}

static bool read_side(char *list, uint8_t side, uint8_t *sides)
{
	for (const char *name; (name = text_next_item(&list));) {
		uint32_t host = host_named(name);

		if (host && sides[host] && sides[host] != side)
			log_line(HOST_NAME " is on both sides of the partition", host);
		if (!host || (sides[host] && sides[host] != side))
			return false;
		sides[host] = side;
	}
	return true;
}

static int partition(char **words)
{
	uint8_t sides[MAX_LAB_HOSTS + 1] = { 0 }, side = 1;

	/* The shell splits a list at a space after a comma. Two words are always two sides. */
	for (char **word = words + 1; *word; word++) {
		bool goes_on = **word && (*word)[strlen(*word) - 1] == ',' && words[2] && words[3];

		if (side > 2)
			return wrong_form(*words);
		if (!read_side(*word, side, sides))
			return EXIT_USAGE;
		side += !goes_on;
	}
	if (!memchr(sides, 2, sizeof(sides)))
		return wrong_form(*words);
	if (!host_enter_network(SWITCH) || !network_partition(sides, one_way))
		return EXIT_FAILURE;
	mark_own_fault(*words, ALL_HOSTS);
	return EXIT_SUCCESS;
}

/* Returns whether any link was down. */
static bool mend_fabric(struct fabric *fabric)
{
	bool any_down = false;

	for (uint32_t node = FIRST_SWITCH; node < FIRST_SWITCH + fabric->switches; node++) {
		any_down |= port_is_blocked(fabric_end_port(fabric, node), BLOCK_OFF);
		fabric_power_switch(fabric, node, true);
	}
	for_each_cabled(port, fabric) {
		any_down |= port_is_blocked(port, BLOCK_CUT);
		cable_plug(fabric, port, true);
		storm_set(fabric, port, false, sys_now());
	}
	return any_down;
}

static bool mend(bool always)
{
	bool needed = always || load_relaxed(&lab->partitioned);

	for_each_rail(fabric, ALL_RAILS)
		needed |= mend_fabric(fabric);
	return !needed || (follow_links(true) && network_reunite());
}

static int heal(char **words)
{
	if (words[1])
		return wrong_form(*words);
	if (!mend(true))
		return EXIT_FAILURE;
	mark_own_fault(*words, ALL_HOSTS);
	return tell_programs(ALL_HOSTS);
}

bool lab_reset(void)
{
	cables_shape_all(lab->first_shape);
	return mend(false);
}

static int crash(char **words)
{
	if (!words[1] || words[2])
		return wrong_form(*words);

	uint32_t host = host_named(words[1]);

	if (!host)
		return EXIT_USAGE;
	mark_own_fault(*words, host);
	if (!host_crash(host))
		return EXIT_FAILURE;
	return lab->infiniband ? tell_programs(ALL_HOSTS) : EXIT_SUCCESS;
}

static const struct form {
	const char *name;
	int (*run)(char **words);
} forms[] = {
	{ "link-down", set_link },     { "link-up", set_link },	    { "link", shape_link },
	{ "partition", partition },    { "crash", crash },	    { "heal", heal },
	{ "switch-down", set_switch }, { "switch-up", set_switch }, { "pause-storm", set_storm }
};

static const struct form *find_form(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
		if (text_is(name, forms[i].name))
			return &forms[i];
	return NULL;
}

bool is_lab_fault(const char *name)
{
	return find_form(name);
}

int lab_fault(char **words)
{
	const struct own_option own[] = { { .option = "one-way", .value = &one_way }, { 0 } };

	if (!options_pick(words, text_is(*words, "partition") ? own : NULL))
		return EXIT_USAGE;
	return lab_is_here("this fault") ? find_form(*words)->run(words) : EXIT_FAILURE;
}
