/* The table of the user's settings, and their parsing from the environment. */
#include "abi/settings.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <inttypes.h>

#include "abi/devinfo.h"
#include "base/log.h"
#include "base/sys.h"

static bool parse_number(const char *text, long low, long high, int *result)
{
	char *end;
	long value = strtol(text, &end, 10);

	*result = (int)value;
	return *text >= '0' && *text <= '9' && !*end && value >= low && value <= high;
}

static const char *parse_switch(bool *result, const char *value)
{
	*result = !strcmp(value, "1");
	return *result || !strcmp(value, "0") ? NULL : "1 or 0";
}

static const char *parse_netdevs(struct settings *settings, const char *list)
{
	for (;;) {
		size_t length = strcspn(list, ",");
		char name[IF_NAMESIZE] = "";
		bool known = false;

		if (!length || length >= IF_NAMESIZE)
			return "an interface's name, such as eth0";
		memcpy(name, list, length);
		for (uint32_t i = 0; i < settings->netdev_count; i++)
			known |= !strcmp(settings->netdevs[i], name);
		if (!known && settings->netdev_count == MAX_NETDEVS)
			return "at most 4 interfaces";
		if (!known)
			memcpy(settings->netdevs[settings->netdev_count++], name, IF_NAMESIZE);
		if (!list[length])
			return NULL;
		list += length + 1;
	}
}

static const char *parse_name(struct settings *settings, const char *value)
{
	size_t length =
		strspn(value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");

	if (value[length] || length > NAME_PREFIX_MAX || *value == '-')
		return "up to 32 letters, digits, '_' and '-'";
	memcpy(settings->name, value, length + 1);
	return NULL;
}

static const char *parse_cm_dscp(struct settings *settings, const char *value)
{
	return parse_number(value, 0, 63, &settings->cm_dscp) ? NULL : "a number from 0 to 63";
}

static const char *parse_devices(struct settings *settings, const char *value)
{
	return parse_number(value, 1, MAX_DEVICES, &settings->devices) ? NULL
								       : "a number from 1 to 8";
}

static const char *parse_link_layer(struct settings *settings, const char *value)
{
	settings->infiniband = !strcasecmp(value, "infiniband");
	return settings->infiniband || !strcasecmp(value, "ethernet") ? NULL
								      : "ethernet or infiniband";
}

static const char *parse_raw(struct settings *settings, const char *value)
{
	return parse_switch(&settings->raw, value);
}

static const char *parse_vlan(struct settings *settings, const char *value)
{
	return parse_number(value, 0, 4094, &settings->vlan) ? NULL : "a number from 0 to 4094";
}

static const char *parse_cm_pcp(struct settings *settings, const char *value)
{
	return parse_number(value, 0, 7, &settings->cm_pcp) ? NULL : "a number from 0 to 7";
}

static const char *parse_cm_roce(struct settings *settings, const char *value)
{
	return parse_number(value, 1, 2, &settings->cm_roce) ? NULL : "1 or 2";
}

static const char *parse_one_copy(struct settings *settings, const char *value)
{
	static const char *const modes[] = { [ONE_COPY_AUTO] = "auto",
					     [ONE_COPY_OFF] = "off",
					     [ONE_COPY_ALLOW_PTRACE] = "allow-ptrace" };

	for (size_t mode = 0; mode < ARRAY_SIZE(modes); mode++) {
		if (!strcasecmp(value, modes[mode])) {
			settings->one_copy = (enum one_copy)mode;
			return NULL;
		}
	}
	return "auto, off or allow-ptrace";
}

static const char *parse_explain(struct settings *settings, const char *value)
{
	return parse_switch(&settings->explain, value);
}

static const char *parse_check(struct settings *settings, const char *value)
{
	return parse_switch(&settings->check, value);
}

static const char *parse_capture(struct settings *settings, const char *value)
{
	return snprintf(settings->capture, sizeof(settings->capture), "%s", value) < PATH_MAX
		       ? NULL
		       : "a shorter path";
}

static const char *parse_strict(struct settings *settings, const char *value)
{
	return parse_switch(&settings->strict, value);
}

static const char *parse_memlock(struct settings *settings, const char *value)
{
	int kibibytes = 0;
	bool unlimited = !strcasecmp(value, "unlimited");
	bool sound = unlimited || parse_number(value, 0, INT32_MAX, &kibibytes);

	settings->memlock = unlimited ? UINT64_MAX : (uint64_t)kibibytes * 1024;
	return sound ? NULL : "a number of KiB, as to `ulimit -l`, or unlimited";
}

static bool read_faults(struct settings *settings, const char *value, char problem[PROBLEM_SIZE])
{
	return fault_rules_parse(&settings->faults, value, problem);
}

static bool read_hostile(struct settings *settings, const char *value, char problem[PROBLEM_SIZE])
{
	return hostility_parse(&settings->hostility, value, problem);
}

/* A name, a file, or what `urnic run` has extracted from a file that cannot be read twice. */
static bool read_card(struct settings *settings, const char *value, char problem[PROBLEM_SIZE])
{
	char extract[DEVINFO_EXTRACT_SIZE];
	bool is_extract = !strncmp(value, DEVINFO_START, strlen(DEVINFO_START));

	if (model_init_named(&settings->model, value))
		return true;

	int used = snprintf(problem, PROBLEM_SIZE,
			    "--card (URNIC_CARD) cannot be '%.*s': ", is_extract ? 30 : 200, value);
	const char *wrong = is_extract ? NULL : devinfo_extract(value, extract);

	if (wrong)
		snprintf(problem + used, PROBLEM_SIZE - used, "%s", wrong);
	return !wrong && devinfo_parse(&settings->model, is_extract ? value : extract,
				       problem + used, PROBLEM_SIZE - used);
}

const struct setting all_settings[] = {
	{ "card", "URNIC_CARD", "NAME|FILE",
	  "have a real card's limits; `--card list` shows the names", .read = read_card },
	{ "strict", "URNIC_STRICT", NULL, "refuse all that Linux and a card would refuse", false,
	  parse_strict },
	{ "hostile", "URNIC_HOSTILE", "SEED", "be as inconvenient as the rules allow a card to be",
	  true, .read = read_hostile, .implied = "on" },
	{ "memlock", "URNIC_MEMLOCK", "KIB", "stand in for `ulimit -l`, with --strict or --check",
	  false, parse_memlock },
	{ "netdev", "URNIC_NETDEV", "IF", "speak RoCE v2 on this interface (repeatable)", true,
	  parse_netdevs },
	{ "name", "URNIC_NAME", "PREFIX", "call the device PREFIX0, not urnic0", false,
	  parse_name },
	{ "devices", "URNIC_DEVICES", "N", "offer N devices, as virtual functions", false,
	  parse_devices },
	{ "link-layer", "URNIC_LINK_LAYER", "KIND", "ethernet, or infiniband on this host alone",
	  false, parse_link_layer },
	{ "raw", "URNIC_RAW", NULL, "send whole frames: RoCE v1, VLANs, raw packet QPs", false,
	  parse_raw },
	{ "vlan", "URNIC_VLAN", "ID", "tag RoCE frames (with --raw)", false, parse_vlan },
	{ "cm-roce", "URNIC_CM_ROCE", "N", "connect by RoCE v1 (with --raw) or v2", false,
	  parse_cm_roce },
	{ "cm-pcp", "URNIC_CM_PCP", "N", "tag connection management with this priority", false,
	  parse_cm_pcp },
	{ "cm-dscp", "URNIC_CM_DSCP", "N", "send connection management with this DSCP", false,
	  parse_cm_dscp },
	{ "one-copy", "URNIC_ONE_COPY", "MODE", "for large messages: auto, off or allow-ptrace",
	  false, parse_one_copy },
	{ "fault", "URNIC_FAULT", "RULES", "inject faults, as in loss=1%,delay=2ms,seed=7", true,
	  .read = read_faults },
	{ "capture", "URNIC_CAPTURE", "FILE", "add every packet to a pcapng file", false,
	  parse_capture },
	{ "check", "URNIC_CHECK", NULL, "report bugs that a card would let pass", false,
	  parse_check },
	{ "explain", "URNIC_EXPLAIN", NULL, "say why each verb, request or packet is refused",
	  false, parse_explain },
	{ 0 },
};

static const char *find_conflict(const struct settings *settings)
{
	if (settings->infiniband && settings->netdev_count)
		return "--link-layer infiniband stays on this host, so it cannot go with --netdev; drop one of them";
	if (settings->raw && !settings->netdev_count)
		return "--raw needs an interface; add --netdev IF";
	if (settings->vlan >= 0 && !settings->raw)
		return "--vlan needs whole frames; add --raw, or give --netdev a VLAN interface";
	if (settings->cm_roce == 1 && !settings->raw)
		return "RoCE v1 needs whole frames; add --raw";
	if (settings->cm_pcp >= 0 && settings->vlan < 0)
		return "--cm-pcp needs a tag to carry it; add --vlan ID";
	return NULL;
}

bool settings_read(struct settings *settings, char problem[PROBLEM_SIZE])
{
	*settings = (struct settings){
		.name = "urnic",
		.cm_dscp = -1,
		.devices = 1,
		.vlan = -1,
		.cm_pcp = -1,
		.cm_roce = 2,
		.memlock = OWN_MEMLOCK,
	};
	model_init_own(&settings->model);
	for (const struct setting *setting = all_settings; setting->option; setting++) {
		const char *value = getenv(setting->variable);
		if (!value || !*value)
			continue;
		if (setting->read && !setting->read(settings, value, problem))
			return false;

		const char *wanted = setting->parse ? setting->parse(settings, value) : NULL;

		if (wanted) {
			snprintf(problem, PROBLEM_SIZE, "--%s (%s) cannot be '%.60s': give %s",
				 setting->option, setting->variable, value, wanted);
			return false;
		}
	}
	/* A dump of an InfiniBand port gives one, unless the user has asked for Ethernet. */
	if (settings->model.infiniband && !settings->netdev_count &&
	    !*(getenv("URNIC_LINK_LAYER") ?: ""))
		settings->infiniband = true;
	snprintf(problem, PROBLEM_SIZE, "%s", find_conflict(settings) ?: "");
	return !*problem;
}

static struct settings own_settings;
static bool own_settings_valid;

static void read_own_settings(void)
{
	char problem[PROBLEM_SIZE];

	own_settings_valid = settings_read(&own_settings, problem);
	if (!own_settings_valid) {
		log_line("%s", problem);
		return;
	}
	explaining = own_settings.explain;
	checking = own_settings.check;
	strict = own_settings.strict;
	if (own_settings.faults.count && !own_settings.faults.has_seed) {
		own_settings.faults.seed = sys_random() >> 32;
		log_line("--fault drew seed=%" PRIu64 "; add that to repeat this run",
			 own_settings.faults.seed);
	}
	if (own_settings.hostility.liberties && !own_settings.hostility.has_seed) {
		own_settings.hostility.seed = (sys_random() >> 33) + 1;
		log_line("--hostile drew seed %" PRIu64 "; give --hostile=%" PRIu64
			 " to repeat this run",
			 own_settings.hostility.seed, own_settings.hostility.seed);
	}
}

const struct settings *settings_get(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_own_settings);
	return own_settings_valid ? &own_settings : NULL;
}
