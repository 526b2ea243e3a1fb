/* Reads --topology and --lossless, and copies the fabric into the lab's state. */
#include "cli/lab/topology.h"

#include <stdio.h>
#include <stdlib.h>

#include "abi/lab_state.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "fabric/dump.h"
#include "fabric/ecmp.h"
#include "fabric/leaf_spine.h"

#define MAX_DSCP 63
#define MAX_FILE_SIZE (8 << 20)

/* What follows the words "leaf-spine", or NULL. */
static const char *after_leaf_spine(const char *text)
{
	text += strspn(text, SPACES);
	if (strncasecmp(text, "leaf", strlen("leaf")) != 0)
		return NULL;
	text += strlen("leaf");
	text += strspn(text, "-_ ");
	return strncasecmp(text, "spine", strlen("spine")) ? NULL : text + strlen("spine");
}

static bool read_two_counts(const char *text, long *leaves, long *spines)
{
	char copy[64], *rest = copy;

	if (snprintf(copy, sizeof(copy), "%s", text + strspn(text, SPACES ":=")) >=
	    (int)sizeof(copy))
		return false;

	const char *first = strsep(&rest, ",xX");

	return rest && text_read_number(first, 1, INT32_MAX, leaves) &&
	       text_read_number(text_next_item(&rest), 0, INT32_MAX, spines) && !rest;
}

static bool build_leaf_spine(struct fabric *fabric, const char *text, uint32_t hosts)
{
	long leaves, spines;

	if (!read_two_counts(after_leaf_spine(text), &leaves, &spines))
		log_line(
			"--topology cannot be '%.60s': give leaf-spine:LEAVES,SPINES, as in leaf-spine:4,2, or a file that ibnetdiscover has printed",
			text);
	else if (!hosts)
		log_line("--topology leaf-spine needs a size: add --hosts N");
	else if (leaves > 1 && !spines)
		log_line("%ld leaves need at least one spine to join them", leaves);
	else if (leaves + spines > MAX_SWITCHES)
		log_line("--topology has %ld switches, and a lab has at most %d", leaves + spines,
			 MAX_SWITCHES);
	else if (fabric_build_leaf_spine(fabric, hosts, (uint32_t)leaves, (uint32_t)spines))
		return true;
	else
		log_line(
			"--topology '%.60s' is too large for %u hosts: a switch has at most %d ports, and a lab %d",
			text, hosts, MAX_SWITCH_PORTS, MAX_FABRIC_PORTS);
	return false;
}

static bool parse_file(struct fabric *fabric, const char *path, const char *text, size_t size)
{
	struct dump *dump = sys_pages(sizeof(*dump));
	bool ok = dump && dump_parse(dump, fabric, text, size);

	for (char *at = dump ? dump->problem : NULL; at && *at; at++)
		if (*at < ' ' || *at > '~')
			*at = '?';
	if (!dump)
		log_line("cannot read --topology %s: %m", path);
	else if (!ok && dump->problem_line)
		log_line("--topology %s, line %u: %s", path, dump->problem_line, dump->problem);
	else if (!ok)
		log_line("--topology %s: %s", path, dump->problem);
	sys_unmap(dump, sizeof(*dump));
	return ok;
}

static bool build_from_file(struct fabric *fabric, const char *path)
{
	FILE *file = fopen(path, "re");
	char *text = file ? malloc(MAX_FILE_SIZE + 1) : NULL;
	size_t size = text ? fread(text, 1, MAX_FILE_SIZE + 1, file) : 0;
	bool ok = false;

	if (!text || ferror(file))
		log_line(
			"cannot read --topology '%s': %m; give leaf-spine:LEAVES,SPINES, or a file that ibnetdiscover has printed",
			path);
	else if (size > MAX_FILE_SIZE)
		log_line(
			"--topology %s is over %d MiB, and a lab has at most %d hosts and %d switches",
			path, MAX_FILE_SIZE >> 20, MAX_LAB_HOSTS, MAX_SWITCHES);
	else
		ok = parse_file(fabric, path, text, size);
	if (file)
		fclose(file);
	free(text);
	return ok;
}

struct fabric *topology_read(const char *text, uint32_t *hosts)
{
	struct fabric *fabric = sys_pages(sizeof(*fabric));

	if (!fabric) {
		log_line("cannot make the lab's fabric: %m");
		return NULL;
	}
	fabric->flat = !text;
	if (!text)
		return fabric_build_leaf_spine(fabric, *hosts, 1, 0) ? fabric : NULL;
	/* A file may have such a name too. */
	if (after_leaf_spine(text) && !strchr(text, '/') && access(text, F_OK))
		return build_leaf_spine(fabric, text, *hosts) ? fabric : NULL;
	if (!build_from_file(fabric, text))
		return NULL;
	if (*hosts && *hosts != fabric->hosts) {
		log_line(
			"--hosts is %u, but %s has %u, one for each cabled port of a Ca; leave --hosts out",
			*hosts, text, fabric->hosts);
		return NULL;
	}
	*hosts = fabric->hosts;
	return fabric;
}

static bool read_class(const char *item, uint64_t *classes)
{
	long number;

	if (text_is(item, "all")) {
		*classes = UINT64_MAX;
	} else if (text_read_number(item, 0, MAX_DSCP, &number)) {
		*classes |= 1ULL << number;
	} else if (text_read_number(item, 0, UINT8_MAX, &number)) {
		log_line("--lossless takes DSCPs, from 0 to %d; the traffic class %ld has DSCP %ld",
			 MAX_DSCP, number, number >> 2);
		return false;
	} else if (!text_is(item, "none")) {
		log_line(
			"--lossless cannot have '%.60s': give DSCPs from 0 to %d, as in 26,48; or none",
			item, MAX_DSCP);
		return false;
	}
	return true;
}

bool topology_choose_lossless(struct fabric *fabric, const char *text, bool infiniband)
{
	if (infiniband) {
		log_line(
			"--lossless names Ethernet's classes, and InfiniBand drops none; leave it out");
		return false;
	}

	char *copy = strdup(text), *list = copy;
	uint64_t classes = 0;
	bool ok = copy;

	for (const char *item; ok && (item = text_next_item(&list));)
		ok = read_class(item, &classes);
	free(copy);
	fabric->lossy = ~classes;
	fabric->flat = false;
	return ok;
}

void topology_install(const struct fabric *fabric, bool infiniband)
{
	for (uint32_t rail = 0; rail < lab->rails; rail++) {
		fabric_clone(&lab_fabrics[rail], fabric, rail);
		lab_fabrics[rail].flat &= !infiniband;
		fabric_power_on(&lab_fabrics[rail], infiniband);
		if (!infiniband)
			ecmp_find_routes(&lab_fabrics[rail]);
	}
	lab->infiniband = infiniband;
	/* Only the sender's walk makes Ethernet's switches real. */
	lab->shaped = !infiniband && !fabric->flat;
}
