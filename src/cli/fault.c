/* `urnic fault`: faults for programs that are running. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/commands.h"
#include "client/snapshot.h"
#include "wire/packet.h"

#define FORMS \
	"port-down|port-up [--device NAME], qp QPN, hold QPN, release [QPN], or fatal [--device NAME] [--pid PID]"

struct request {
	struct device_command command;
	long pid;
	const char *device;
};

static bool read_number(const char *text, long high, long *value)
{
	char *end;

	if (!text || !isdigit((unsigned char)*text))
		return false;
	*value = strtol(text, &end, strncmp(text, "0x", 2) ? 10 : 16);
	return *value > 0 && *value <= high && !*end;
}

static bool is_on_qp(const struct device_command *command)
{
	return command->what == DEVICE_COMMAND_FAIL_QP || command->what == DEVICE_COMMAND_HOLD_QP ||
	       command->what == DEVICE_COMMAND_RELEASE_QP;
}

/* Returns NULL, or the word that is wrong. */
static const char *read_request(struct request *request, char **words)
{
	static const char *const names[] = {
		[DEVICE_COMMAND_FAIL_QP] = "qp",	  [DEVICE_COMMAND_FAIL_DEVICE] = "fatal",
		[DEVICE_COMMAND_HOLD_QP] = "hold",	  [DEVICE_COMMAND_RELEASE_QP] = "release",
		[DEVICE_COMMAND_PORT_DOWN] = "port-down", [DEVICE_COMMAND_PORT_UP] = "port-up"
	};
	struct device_command *command = &request->command;
	long qpn;

	while (!names[command->what] || strcmp(*words, names[command->what]) != 0)
		if (++command->what == ARRAY_SIZE(names))
			return *words;
	if (command->what == DEVICE_COMMAND_RELEASE_QP && !words[1])
		return NULL;
	if (is_on_qp(command)) {
		if (!read_number(words[1], QPN_MASK, &qpn))
			return words[1] ?: words[0];
		command->qpn = (uint32_t)qpn;
		return words[2];
	}
	for (words++; *words; words += 2) {
		if (!strcmp(*words, "--device") && words[1])
			request->device = words[1];
		else if (strcmp(*words, "--pid") != 0 ||
			 command->what != DEVICE_COMMAND_FAIL_DEVICE || !words[1])
			return *words;
		else if (!read_number(words[1], INT32_MAX, &request->pid))
			return words[1];
	}
	return NULL;
}

/* A bit for the device that some process knows by this name, or 0. */
static uint32_t find_device(const struct snapshot *snapshot, const char *name)
{
	char known[NAME_PREFIX_MAX + 16];

	for (uint32_t i = 0; i <= snapshot->process_count; i++) {
		for (uint32_t device = 0; device < snapshot->device_count; device++) {
			snprintf(known, sizeof(known), "%s%u",
				 i < snapshot->process_count ? snapshot->processes[i].facts.name
							     : "urnic",
				 device);
			if (!strcmp(known, name))
				return 1U << device;
		}
	}
	return 0;
}

static bool carry_out(struct snapshot *snapshot, struct request *request)
{
	uint32_t affected = 0, silent = 0;

	if (!snapshot->device_count) {
		log_line("no program is using urnic here, for this user and network namespace");
		return false;
	}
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
		affected += entry->affected;
		silent += entry->asked && !entry->answered;
	}
	if (affected || request->command.what >= DEVICE_COMMAND_PORT_DOWN)
		return true;
	if (silent)
		log_line(
			"nothing has failed yet, but %u processes did not answer; a stopped one takes the fault when it goes on",
			silent);
	else if (is_on_qp(&request->command) && !request->command.qpn)
		log_line("no QP is held");
	else if (is_on_qp(&request->command))
		log_line("there is no QP %#x; `urnic stat` lists them", request->command.qpn);
	else
		log_line("no such process has the device open; `urnic stat` lists those that do");
	return false;
}

int command_fault(char **arguments)
{
	struct request request = { 0 };
	struct snapshot snapshot;

	if (!*arguments) {
		log_line("`urnic fault` needs a fault: give " FORMS);
		return EXIT_USAGE;
	}

	const char *wrong = read_request(&request, arguments);

	if (wrong) {
		log_line("`urnic fault` cannot take '%s': give " FORMS, wrong);
		return EXIT_USAGE;
	}

	bool ok = snapshot_take(&snapshot) && carry_out(&snapshot, &request);

	snapshot_free(&snapshot);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
