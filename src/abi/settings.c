/* The table of the user's settings, and their parsing from the environment. */
#include "abi/settings.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <inttypes.h>

#include "abi/devinfo.h"
#include "abi/subnet.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define LISTED(constant, name) " " name
#define MAX_LIST_BYTES 256

static bool parse_number(const char *text, long low, long high, int *result)
{
	long value;
	bool sound = text_read_number(text, low, high, &value);

	*result = (int)value;
	return sound;
}

static const char *parse_switch(bool *result, const char *value)
{
	return text_read_switch(value, result) ? NULL
					       : "1, true, yes or on; or 0, false, no or off";
}

/* Copies the text without the spaces around it. Returns false if it does not fit. */
static bool copy_trimmed(char *to, size_t size, const char *text)
{
	text += strspn(text, SPACES);

	size_t length = strlen(text);

	while (length && strchr(SPACES, text[length - 1]))
		length--;
	snprintf(to, size, "%.*s", (int)MIN(length, size), text);
	return length < size;
}

static const char *parse_netdevs(struct settings *settings, const char *value)
{
	char text[MAX_LIST_BYTES], *list = text;

	if (!copy_trimmed(text, sizeof(text), value))
		return "at most 4 interfaces";
	for (const char *name; (name = text_next_item(&list));) {
		bool known = false;

		if (!*name || strlen(name) >= IF_NAMESIZE || strpbrk(name, SPACES))
			return "interfaces' names, such as eth0, with commas between them";
		for (uint32_t i = 0; i < settings->netdev_count; i++)
			known |= !strcmp(settings->netdevs[i], name);
		if (!known && settings->netdev_count == MAX_NETDEVS)
			return "at most 4 interfaces";
		if (!known)
			memcpy(settings->netdevs[settings->netdev_count++], name, strlen(name) + 1);
	}
	return NULL;
}

static const char *parse_name(struct settings *settings, const char *value)
{
	char *name = settings->name;

	if (!copy_trimmed(name, sizeof(settings->name), value) ||
	    name[strspn(name, NAME_CHARACTERS)] || *name == '-')
		return "up to 32 letters, digits, '_' and '-'";
	return NULL;
}

static const char *parse_instance(struct settings *settings, const char *value)
{
	char *name = settings->instance.name;

	if (!copy_trimmed(name, sizeof(settings->instance.name), value) ||
	    name[strspn(name, NAME_CHARACTERS ".")] || *name == '-')
		return "up to 32 letters, digits, '_', '.' and '-'";
	return NULL;
}

/* The command has drawn a name by now, and turned this off. */
static const char *parse_isolate(struct settings *settings, const char *value)
{
	bool on = false;

	(void)settings;
	return parse_switch(&on, value)
		       ?: on ? "it to `urnic run` or `urnic env`, which make the instance"
			     : NULL;
}

/* The command looks a name up. Inside a program, that would load the host's name services. */
static const char *parse_group(struct settings *settings, const char *value)
{
	long group;

	if (!text_read_number(value, 0, NO_GROUP - 1, &group))
		return "a group's number; `urnic run` and `urnic env` also take its name";
	settings->instance.group = (gid_t)group;
	if (geteuid() && getegid() != group && !group_member((gid_t)group))
		return "a group that this user is in; `id` lists them";
	return NULL;
}

static const char *parse_link_layer(struct settings *settings, const char *value)
{
	settings->infiniband = text_is(value, "infiniband");
	return settings->infiniband || text_is(value, "ethernet") ? NULL : "ethernet or infiniband";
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
		if (text_is(value, modes[mode])) {
			settings->one_copy = (enum one_copy)mode;
			return NULL;
		}
	}
	return "auto, off or allow-ptrace";
}

/* A bit for each kind of finding that the word stands for. */
static uint32_t findings_named(const char *word)
{
	static const char *const names[FINDING_KINDS] = {
#define X(constant, name) name,
		FOR_EACH_FINDING(X)
#undef X
	};
	bool on = false;

	for (int kind = 0; kind < FINDING_KINDS; kind++)
		if (text_is(word, names[kind]))
			return 1U << kind;
	return text_is(word, "all") || (text_read_switch(word, &on) && on) ? ALL_FINDINGS : 0;
}

static const char *parse_check(struct settings *settings, const char *value)
{
	char text[MAX_LIST_BYTES], *list = text;
	uint32_t chosen = 0, left_out = 0;
	bool sound = copy_trimmed(text, sizeof(text), value);

	if (text_read_switch(value, &settings->check))
		return NULL;
	for (const char *word; sound && (word = text_next_item(&list));) {
		bool negated = !strncasecmp(word, "no-", strlen("no-"));
		uint32_t named = findings_named(negated ? word + strlen("no-") : word);

		*(negated ? &left_out : &chosen) |= named;
		sound = named;
	}
	settings->check = true;
	settings->findings = (chosen ?: ALL_FINDINGS) & ~left_out;
	return sound ? NULL
		     : "1 or 0; or kinds with commas between them, or no-KIND to leave one out:" FOR_EACH_FINDING(
			       LISTED);
}

static const char *parse_suppress(struct settings *settings, const char *value)
{
	struct suppressions *all = &settings->suppressions;
	char text[PATH_MAX], *list = text;

	if (!copy_trimmed(text, sizeof(text), value))
		return "a shorter list";
	for (char *item; (item = text_next_item(&list));) {
		uint32_t kinds =
			strchr(item, ':') ? findings_named(strsep(&item, ":")) : ALL_FINDINGS;

		if (all->count == MAX_SUPPRESSIONS)
			return "at most 16 libraries";

		struct suppression *one = &all->all[all->count++];

		one->kinds = kinds;
		if (!kinds || !copy_trimmed(one->library, sizeof(one->library), basename(item)) ||
		    !*one->library)
			return "names such as libtorch, with commas between them; each may have KIND: before it, with one of" FOR_EACH_FINDING(
				LISTED);
	}
	return NULL;
}

static const char *parse_error_exitcode(struct settings *settings, const char *value)
{
	if (!parse_number(value, 0, UINT8_MAX, &settings->error_exitcode))
		return "an exit status from 1 to 255, or 0 for none";
	/* --check is read later, and may still say otherwise. */
	settings->check = settings->error_exitcode;
	return NULL;
}

static const char *parse_path(char path[PATH_MAX], const char *value)
{
	if (!copy_trimmed(path, PATH_MAX, value))
		return "a shorter path";
	return strcmp(path, "-") ? NULL : "a file's name; standard output is the program's own";
}

static const char *parse_capture(struct settings *settings, const char *value)
{
	return parse_path(settings->capture, value);
}

static const char *parse_trace(struct settings *settings, const char *value)
{
	return parse_path(settings->trace, value);
}

static const char *parse_log(struct settings *settings, const char *value)
{
	return parse_path(settings->log, value);
}

static const char *parse_memlock(struct settings *settings, const char *value)
{
	int kibibytes = 0;
	bool unlimited = text_is(value, "unlimited");
	bool sound = unlimited || parse_number(value, 0, INT32_MAX, &kibibytes);

	settings->memlock = unlimited ? UINT64_MAX : (uint64_t)kibibytes * 1024;
	return sound ? NULL : "a number of KiB, as to `ulimit -l`, or unlimited";
}

/* nvidia-smi gives a domain 8 digits, and lspci none. */
bool settings_read_gpudirect(const char *value, bool *on, char gpu[GPU_PATH_SIZE])
{
	char *rest = gpu;
	unsigned long parts[4] = { 0 };
	int count = 0;

	if (text_read_switch(value, on))
		return true;
	*on = true;
	if (copy_trimmed(gpu, GPU_PATH_SIZE, value) && gpu_path_is_sound(gpu))
		return true;
	while (count < 4 && isxdigit((unsigned char)*rest)) {
		parts[count++] = strtoul(rest, &rest, 16);
		rest += *rest == ':' || *rest == '.';
	}
	if (*rest || count < 3)
		return false;
	snprintf(gpu, GPU_PATH_SIZE, "%04lx:%02lx:%02lx.%lx", count == 4 ? parts[0] : 0,
		 parts[count - 3], parts[count - 2], parts[count - 1]);
	return true;
}

static const char *parse_gpudirect(struct settings *settings, const char *value)
{
	return settings_read_gpudirect(value, &settings->gpudirect, settings->gpu)
		       ? NULL
		       : "1 or 0; or the PCI address of the GPU to lie beside, such as 0000:3b:00.0";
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

	if (copy_trimmed(extract, sizeof(extract), value) &&
	    model_init_named(&settings->model, extract))
		return true;

	int used = snprintf(problem, PROBLEM_SIZE,
			    "--card (URNIC_CARD) cannot be '%.*s': ", is_extract ? 30 : 200, value);
	const char *wrong = is_extract ? NULL : devinfo_extract(value, extract);

	if (wrong)
		snprintf(problem + used, PROBLEM_SIZE - used, "%s", wrong);
	return !wrong && devinfo_parse(&settings->model, is_extract ? value : extract,
				       problem + used, PROBLEM_SIZE - used);
}

#define FIELD(name) .field = offsetof(struct settings, name)

const struct setting all_settings[] = {
	{ "card", "URNIC_CARD", "NAME|FILE",
	  "have a real card's limits; `--card list` shows the names", .read = read_card },
	{ "mlx5dv", "URNIC_MLX5DV", NULL, "be a ConnectX, with its hardware queues, DC and DevX",
	  false, FIELD(mlx5dv) },
	{ "gpudirect", GPUDIRECT_VARIABLE, "GPU",
	  "show programs GPUDirect RDMA, as nvidia_peermem does", false, parse_gpudirect,
	  .implied = "1" },
	{ "strict", "URNIC_STRICT", NULL, "refuse all that Linux and a card would refuse", false,
	  FIELD(strict) },
	{ "hostile", "URNIC_HOSTILE", "SEED", "be as inconvenient as the rules allow a card to be",
	  true, .read = read_hostile, .implied = "on" },
	{ "memlock", "URNIC_MEMLOCK", "KIB", "stand in for `ulimit -l`, with --strict or --check",
	  false, parse_memlock },
	{ "netdev", "URNIC_NETDEV", "IF", "speak RoCE v2 on this interface (repeatable)", true,
	  parse_netdevs },
	{ "name", "URNIC_NAME", "PREFIX", "call the device PREFIX0, not urnic0", false,
	  parse_name },
	{ "devices", "URNIC_DEVICES", "N", "offer N devices, as virtual functions", false,
	  FIELD(devices), .low = 1, .high = MAX_DEVICES },
	{ "link-layer", "URNIC_LINK_LAYER", "KIND",
	  "ethernet, or infiniband: on this host, or as a lab's subnet", false, parse_link_layer },
	{ "raw", "URNIC_RAW", NULL, "send whole frames: RoCE v1, VLANs, raw packet QPs", false,
	  FIELD(raw) },
	{ "vlan", "URNIC_VLAN", "ID", "tag RoCE frames (with --raw)", false, FIELD(vlan), .low = 0,
	  .high = 4094 },
	{ "cm-roce", "URNIC_CM_ROCE", "N", "connect by RoCE v1 (with --raw) or v2", false,
	  parse_cm_roce },
	{ "cm-pcp", "URNIC_CM_PCP", "N", "tag connection management with this priority", false,
	  FIELD(cm_pcp), .low = 0, .high = 7 },
	{ "cm-dscp", "URNIC_CM_DSCP", "N", "send connection management with this DSCP", false,
	  FIELD(cm_dscp), .low = 0, .high = 63 },
	{ "ecn", "URNIC_ECN", NULL, "mark packets as ECN-capable, so that switches can mark them",
	  false, FIELD(ecn) },
	{ "one-copy", "URNIC_ONE_COPY", "MODE", "for large messages: auto, off or allow-ptrace",
	  false, parse_one_copy },
	{ "fault", "URNIC_FAULT", "RULES", "inject faults, as in loss=1%,delay=2ms,seed=7", true,
	  .read = read_faults },
	{ "capture", "URNIC_CAPTURE", "FILE", "add every packet to a pcapng file", false,
	  parse_capture },
	{ "trace", "URNIC_TRACE", "FILE", "write a timeline of every request, for Perfetto", false,
	  parse_trace },
	{ "trace-buffer", "URNIC_TRACE_BUFFER", "MIB",
	  "keep so much of each process's latest events", false, FIELD(trace_buffer), .low = 1,
	  .high = 1024 },
	{ "error-exitcode", "URNIC_ERROR_EXITCODE", "N", "check, and exit with N after a finding",
	  false, parse_error_exitcode },
	{ "check", "URNIC_CHECK", "KIND,...", "report bugs that a card would let pass", true,
	  parse_check, .implied = "1" },
	{ "suppress", "URNIC_SUPPRESS", "LIB,...", "leave out these libraries' findings", true,
	  parse_suppress },
	{ "explain", "URNIC_EXPLAIN", NULL, "say why each verb, request or packet is refused",
	  false, FIELD(explain) },
	{ "log", "URNIC_LOG", "FILE", "add urnic's lines to this file, not to stderr", false,
	  parse_log },
	{ "instance", "URNIC_INSTANCE", "NAME",
	  "use a separate agent, with its own ports and faults", false, parse_instance },
	{ "isolate", "URNIC_ISOLATE", NULL,
	  "use a fresh instance, for this program and its children", false, parse_isolate },
	{ "group", "URNIC_GROUP", "GROUP", "share the instance with this group's users", false,
	  parse_group },
	{ 0 },
};

static const char *find_conflict(const struct settings *settings)
{
	if (settings->infiniband && settings->netdev_count && !lab_is_coming && !in_subnet())
		return "--link-layer infiniband cannot go with --netdev; drop one of them, or use `urnic lab --link-layer infiniband`";
	if (!settings->infiniband && !lab_is_coming && in_subnet())
		return "this lab's rails are InfiniBand, so --link-layer cannot be ethernet";
	if (settings->infiniband && settings->raw)
		return "--raw sends Ethernet frames, so it cannot go with --link-layer infiniband";
	if (!lab_is_coming && in_subnet() &&
	    (uint32_t)settings->devices != lab->rails * (1 + lab->vfs))
		return "in an InfiniBand lab --devices cannot change; the lab's --rails and --vfs make them";
	if (settings->mlx5dv && settings->model.driver != DRIVER_MLX5)
		return "--mlx5dv needs a ConnectX-4 or later, and --card names another card; drop one of them";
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

/* Returns false, with a line for the user. */
static bool read_setting(struct settings *settings, const struct setting *setting,
			 char problem[PROBLEM_SIZE])
{
	const char *value = getenv(setting->variable);

	if (!value || !value[strspn(value, SPACES)])
		return true;
	if (setting->read)
		return setting->read(settings, value, problem);

	void *field = (char *)settings + setting->field;
	const char *wanted = NULL;
	char range[48];

	if (setting->parse) {
		wanted = setting->parse(settings, value);
	} else if (!setting->argument) {
		wanted = parse_switch(field, value);
	} else if (!parse_number(value, setting->low, setting->high, field)) {
		snprintf(range, sizeof(range), "a number from %d to %d", setting->low,
			 setting->high);
		wanted = range;
	}
	if (wanted)
		snprintf(problem, PROBLEM_SIZE, "--%s (%s) cannot be '%.60s': give %s",
			 setting->option, setting->variable, value, wanted);
	return !wanted;
}

static void take_connectx_name(struct settings *settings)
{
	const char *name = getenv("URNIC_NAME") ?: "";

	if (!name[strspn(name, SPACES)])
		snprintf(settings->name, sizeof(settings->name), "mlx5_");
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
		.trace_buffer = 8,
		.memlock = OWN_MEMLOCK,
		.findings = ALL_FINDINGS,
		.instance = { geteuid(), NO_GROUP },
	};
	model_init_own(&settings->model);
	lab_attach();
	if (in_subnet() && !lab_is_coming) {
		settings->infiniband = true;
		settings->devices = (int)(lab->rails * (1 + lab->vfs));
	}
	for (const struct setting *setting = all_settings; setting->option; setting++)
		if (!read_setting(settings, setting, problem))
			return false;
	/* Programs that use the direct verbs also go by the card's limits and by its name. */
	if (settings->mlx5dv && !settings->model.is_card)
		model_init_named(&settings->model, "connectx6");
	/* By that name too, libfabric and NVSHMEM decide whether a card reaches GPU memory. */
	if (settings->mlx5dv || settings->gpudirect)
		take_connectx_name(settings);
	/* A dump of an InfiniBand port gives one, unless the user has asked for Ethernet. */
	if (settings->model.infiniband && !settings->netdev_count &&
	    !*(getenv("URNIC_LINK_LAYER") ?: ""))
		settings->infiniband = true;
	snprintf(problem, PROBLEM_SIZE, "%s", find_conflict(settings) ?: "");
	return !*problem;
}

static struct settings own_settings;
static bool own_settings_valid;

/* The program may overwrite its environment, as daemons do to change their title. */
static void direct_lines(void)
{
	static char findings_file[PATH_MAX];

	snprintf(findings_file, sizeof(findings_file), "%s", getenv(FINDINGS_VARIABLE) ?: "");
	log_choose_findings((struct finding_options){ .kinds = own_settings.findings,
						      .exit_status = own_settings.error_exitcode,
						      .file = *findings_file ? findings_file : NULL,
						      .suppressions = &own_settings.suppressions });
	if (*own_settings.log)
		log_to_file(own_settings.log);
}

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
	direct_lines();
}

const struct settings *settings_get(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_own_settings);
	return own_settings_valid ? &own_settings : NULL;
}
