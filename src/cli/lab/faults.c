/* Cuts, shapes and mends a lab's links, and returns when the programs know of it. */
#include "cli/lab/faults.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/lab/crash.h"
#include "cli/lab/hosts.h"
#include "cli/lab/network.h"
#include "cli/options.h"
#include "cli/survey.h"
#include "cli/trace/marks.h"
#include "fault/words.h"

#define ALL_HOSTS 0

static const char *one_way;

/* Some of one host's links. */
struct target {
	uint32_t host;
	uint32_t rails; /* a bit for each */
};

static int wrong_form(const char *name)
{
	log_line("`urnic fault %s` has too few or too many words: give " LAB_FAULT_FORMS, name);
	return EXIT_USAGE;
}

/* A rail goes by its number, which ends the names of its interface and its device too. */
static bool read_target(char *text, struct target *target)
{
	char *host = strsep(&text, ":"), *suffix = strcasestr(host, RAIL_SUFFIX);
	long rail;

	*target = (struct target){ host_named(host), UINT32_MAX };
	if (!text && suffix)
		text = suffix + strlen(RAIL_SUFFIX);
	if (!target->host || !text)
		return target->host;
	if (!text_read_number(text + strcspn(text, "-0123456789"), 0, lab->rails - 1, &rail)) {
		log_line("there is no rail '%.60s'; this lab's are numbered from 0 to %u", text,
			 lab->rails - 1);
		return false;
	}
	target->rails = 1U << rail;
	return true;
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

static int set_link(char **words)
{
	struct target target;

	if (!words[1] || words[2])
		return wrong_form(*words);
	if (!read_target(words[1], &target))
		return EXIT_USAGE;
	if (!host_enter_network(SWITCH) ||
	    !network_set_links(target.host, target.host, target.rails, text_is(*words, "link-up")))
		return EXIT_FAILURE;
	mark_own_fault(*words, target.host);
	return tell_programs(target.host);
}

void lab_set_shape(struct lab_link *link, struct link_shape shape)
{
	store_relaxed(&link->shape.rate, shape.rate);
	store_relaxed(&link->shape.delay, shape.delay);
	store_relaxed(&link->shape.loss, shape.loss);
	/* It stays set, since packets may still be on their way. */
	if (shape.rate || shape.delay || shape.loss)
		store_release(&lab->shaped, true);
}

static int shape_link(char **words)
{
	char text[FAULT_TEXT_SIZE], problem[FAULT_PROBLEM_SIZE];
	struct target target;

	if (!words[1] || !words[2])
		return wrong_form(*words);
	if (!read_target(words[1], &target))
		return EXIT_USAGE;
	fault_words_join(text, words + 2);
	for (uint32_t rail = 0; rail < lab->rails; rail++) {
		struct lab_link *link = &lab->links[target.host][rail];
		struct link_shape shape = link->shape;

		if (!link_shape_parse(&shape, text, problem)) {
			log_line("%s", problem);
			return EXIT_USAGE;
		}
		if (target.rails >> rail & 1)
			lab_set_shape(link, shape);
	}
	mark_own_fault(*words, target.host);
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

static int heal(char **words)
{
	if (words[1])
		return wrong_form(*words);
	if (!host_enter_network(SWITCH) || !network_heal())
		return EXIT_FAILURE;
	mark_own_fault(*words, ALL_HOSTS);
	return tell_programs(ALL_HOSTS);
}

bool lab_reset(void)
{
	bool any_cut = load_relaxed(&lab->partitioned);

	for (uint32_t host = 1; host <= lab->hosts; host++) {
		for (uint32_t rail = 0; rail < lab->rails; rail++) {
			lab_set_shape(&lab->links[host][rail], lab->first_shape);
			any_cut |= load_relaxed(&lab->links[host][rail].cut);
		}
	}
	return !any_cut || (host_enter_network(SWITCH) && network_heal());
}

static int crash(char **words)
{
	if (!words[1] || words[2])
		return wrong_form(*words);

	uint32_t host = host_named(words[1]);

	if (!host)
		return EXIT_USAGE;
	mark_own_fault(*words, host);
	return host_crash(host) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct form {
	const char *name;
	int (*run)(char **words);
} forms[] = { { "link-down", set_link },  { "link-up", set_link }, { "link", shape_link },
	      { "partition", partition }, { "crash", crash },	   { "heal", heal } };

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
