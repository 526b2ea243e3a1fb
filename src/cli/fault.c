/* `urnic fault`: faults for programs that are running. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/fault_list.h"
#include "cli/fault_rules.h"
#include "cli/lab/faults.h"
#include "cli/lab/hosts.h"
#include "cli/options.h"
#include "cli/survey.h"
#include "cli/trace/marks.h"
#include "wire/packet.h"

#define FORMS \
	"port-down|port-up|unplug|replug [--device NAME], qp QPN, hold QPN, release [QPN], fatal [--device NAME] [--pid PID], rules RULES|off [--pid PID], list [--json], or reset; in a lab also " LAB_FAULT_FORMS

struct request {
	struct device_command command;
	long pid;
	const char *device;
	uint32_t host; /* in a lab; 0 if none is named */
};

static bool read_number(const char *text, long high, long *value)
{
	char *end;

	if (!text || !isdigit((unsigned char)*text))
		return false;
	*value = strtol(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return *value > 0 && *value <= high && !*end;
}

static bool is_on_qp(const struct device_command *command)
{
	return command->what == DEVICE_COMMAND_FAIL_QP || command->what == DEVICE_COMMAND_HOLD_QP ||
	       command->what == DEVICE_COMMAND_RELEASE_QP;
}

/* Returns NULL, or the word that is wrong. */
static const char *read_request(struct request *request, char **words, const char *pid)
{
	static const char *const names[] = {
		[DEVICE_COMMAND_FAIL_QP] = "qp",	  [DEVICE_COMMAND_FAIL_DEVICE] = "fatal",
		[DEVICE_COMMAND_HOLD_QP] = "hold",	  [DEVICE_COMMAND_RELEASE_QP] = "release",
		[DEVICE_COMMAND_PORT_DOWN] = "port-down", [DEVICE_COMMAND_PORT_UP] = "port-up",
		[DEVICE_COMMAND_UNPLUG] = "unplug",	  [DEVICE_COMMAND_REPLUG] = "replug",
	};
	struct device_command *command = &request->command;
	long qpn;

	while (!names[command->what] || !text_is(*words, names[command->what]))
		if (++command->what == ARRAY_SIZE(names))
			return *words;
	if (pid && command->what != DEVICE_COMMAND_FAIL_DEVICE)
		return "--pid";
	if (pid && !read_number(pid, INT32_MAX, &request->pid))
		return pid;
	if (!is_on_qp(command))
		return words[1];
	if (request->device)
		return "--device";
	if (command->what == DEVICE_COMMAND_RELEASE_QP && !words[1])
		return NULL;
	if (!read_number(words[1], QPN_MASK, &qpn))
		return words[1] ?: words[0];
	command->qpn = (uint32_t)qpn;
	return words[2];
}

/* A bit for the device that some process knows by this name, or 0. */
static uint32_t find_device(const struct snapshot *snapshot, const char *name)
{
	char known[NAME_PREFIX_MAX + 16];

	for (uint32_t i = 0; i <= snapshot->process_count; i++) {
		for (uint32_t device = 0; device < snapshot->device_count; device++) {
			snprintf(known, sizeof(known), "%s%u",
				 i < snapshot->process_count ? snapshot->processes[i].facts.name
							     : settings_get()->name,
				 device);
			if (!strcmp(known, name))
				return 1U << device;
		}
	}
	return 0;
}

/* How many QPs or contexts a fault has hit, and how many processes have not answered. */
struct outcome {
	uint32_t affected, silent;
};

static bool carry_out(struct snapshot *snapshot, struct request *request, struct outcome *outcome)
{
	if (!snapshot->device_count) {
		log_line("no program is using urnic here, for this user and network namespace");
		return false;
	}
	/* A job's devices are there before any of its programs opens one. */
	snapshot->device_count = MAX(snapshot->device_count, (uint32_t)settings_get()->devices);
	request->command.devices = request->device ? find_device(snapshot, request->device)
						   : (1U << snapshot->device_count) - 1;
	if (!request->command.devices) {
		log_line("there is no device '%s'; `urnic stat` lists them", request->device);
		return false;
	}
	if (!snapshot_command(snapshot, request->command, (pid_t)request->pid))
		return false;
	for (const struct process_entry *entry = snapshot->processes;
	     entry < snapshot->processes + snapshot->process_count; entry++) {
		outcome->affected += entry->affected;
		outcome->silent += entry->asked && !entry->answered;
	}
	return true;
}

static bool has_hit(const struct device_command *command, struct outcome outcome)
{
	if (outcome.affected || command->what >= DEVICE_COMMAND_PORT_DOWN)
		return true;
	if (outcome.silent)
		log_line(
			"nothing has failed yet, but %u processes did not answer; a stopped one takes the fault when it goes on",
			outcome.silent);
	else if (is_on_qp(command) && !command->qpn)
		log_line("no QP is held");
	else if (is_on_qp(command))
		log_line("there is no QP %#x; `urnic stat` lists them", command->qpn);
	else
		log_line("no such process has the device open; `urnic stat` lists those that do");
	return false;
}

static bool has_qp(struct snapshot *snapshot, uint32_t qpn)
{
	if (!snapshot_command(snapshot, (struct device_command){ DEVICE_COMMAND_REPORT }, 0))
		return false;
	for (uint32_t i = 0; i < snapshot->process_count; i++)
		for (uint32_t q = 0; q < snapshot->processes[i].count; q++)
			if (snapshot->processes[i].qps[q].qpn == qpn)
				return true;
	return false;
}

/* Each host of a lab numbers its own QPs. Returns false after a line on stderr. */
static bool find_host_of_qp(struct request *request)
{
	struct survey survey;
	bool ok = survey_take(&survey, 0);

	for_each_host(host, &survey) {
		if (!ok || !has_qp(&host->snapshot, request->command.qpn))
			continue;
		if (request->host)
			log_line("both " HOST_NAME " and " HOST_NAME
				 " have a QP %#x; choose with --host",
				 request->host, host->number, request->command.qpn);
		ok = !request->host;
		request->host = host->number;
	}
	survey_free(&survey);
	return ok;
}

/* In a lab, a QP or a process is looked for on all hosts. A port or a device is this host's. */
static bool cause(struct request *request)
{
	struct outcome outcome = { 0 };
	struct survey survey;

	if (lab && !request->host && !is_on_qp(&request->command) && !request->pid)
		request->host = host_here();
	if (lab && !request->host && request->command.qpn && !find_host_of_qp(request))
		return false;

	bool ok = survey_take(&survey, request->host);

	for_each_host(host, &survey)
		ok = ok && carry_out(&host->snapshot, request, &outcome);
	survey_free(&survey);
	return ok && has_hit(&request->command, outcome);
}

static int refuse_word(const char *word)
{
	log_line("`urnic fault` cannot take '%s': give " FORMS, word);
	return EXIT_USAGE;
}

/* For `list` and `reset`, which are about everything. */
static int for_all_faults(char **words)
{
	const char *json = NULL;
	const struct own_option own[] = { { .option = "json", .value = &json }, { 0 } };
	bool lists = text_is(*words, "list");

	if (!options_pick(words, lists ? own : NULL))
		return EXIT_USAGE;
	if (words[1])
		return refuse_word(words[1]);
	if (!lists)
		return faults_reset();
	return faults_list(json) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int set_rules(struct request *request, char **words, const char *pid)
{
	if (request->device)
		return refuse_word("--device");
	if (pid && !read_number(pid, INT32_MAX, &request->pid))
		return refuse_word(pid);
	return faults_set_rules(words, request->host, (pid_t)request->pid);
}

int command_fault(char **arguments)
{
	struct request request = { 0 };
	const char *pid = NULL, *host = NULL;
	const struct own_option own[] = { { "device", "NAME", &request.device },
					  { "pid", "PID", &pid },
					  { "host", "HOST", &host },
					  { 0 } };

	marks_remember_trace();
	if (*arguments && is_lab_fault(*arguments))
		return lab_fault(arguments);
	if (*arguments && (text_is(*arguments, "list") || text_is(*arguments, "reset")))
		return for_all_faults(arguments);
	for (char **word = arguments; *word; word++)
		if (!word[1] && !strncmp(*word, "--", 2) && !strchr(*word, '='))
			return refuse_word(*word);
	if (!options_pick(arguments, own) || !survey_choose(host, &request.host))
		return EXIT_USAGE;
	if (!*arguments) {
		log_line("`urnic fault` needs a fault: give " FORMS);
		return EXIT_USAGE;
	}
	if (text_is(*arguments, "rules"))
		return set_rules(&request, arguments + 1, pid);
	if (text_is(*arguments, "list") || text_is(*arguments, "reset"))
		return host || pid || request.device ? refuse_word(*arguments)
						     : for_all_faults(arguments);

	const char *wrong = read_request(&request, arguments, pid);

	if (wrong)
		return refuse_word(wrong);
	return cause(&request) ? EXIT_SUCCESS : EXIT_FAILURE;
}
