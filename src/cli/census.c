#include "cli/census.h"

#include <poll.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "client/files.h"
#include "client/session.h"

/* For a process that is stopped. */
#define PATIENCE (2 * SECOND)

static bool failed(const char *step, int err)
{
	log_line("cannot %s: %s", step, strerror(err));
	return false;
}

bool census_take(struct census *census)
{
	struct message message = { .type = MESSAGE_PROCESS };

	*census = (struct census){ sys_now() };
	/* Under `urnic env` they would make this command open ports and files of its own. */
	for (const struct setting *setting = all_settings; setting->option; setting++)
		unsetenv(setting->variable);
	if (!agent_runs())
		return true;
	if (session_begin())
		return false;
	census->device_count = 1;
	while (!session_call(&message, NULL)) {
		struct process_entry *more =
			reallocarray(census->processes, census->process_count + 1, sizeof(*more));

		if (!more)
			return failed("list the processes", ENOMEM);
		census->processes = more;
		more[census->process_count++] = (struct process_entry){ message.process };
		census->device_count =
			CLAMP(message.process.devices, census->device_count, MAX_DEVICES);
	}
	for (uint32_t device = 0; device < MAX_DEVICES; device++) {
		census->devices[device] = files_read_port(device);
		if (census->devices[device].down ||
		    census->devices[device].counters.value[COUNT_XMIT_PACKETS])
			census->device_count = MAX(census->device_count, device + 1);
	}
	return true;
}

static bool take_report(struct census *census, const struct report *report, size_t count)
{
	for (struct process_entry *entry = census->processes;
	     entry < census->processes + census->process_count; entry++) {
		if (entry->facts.process != report->process)
			continue;
		entry->answered = !count;
		entry->affected = report->affected;

		struct qp_facts *more =
			reallocarray(entry->qps, entry->qp_count + count + 1, sizeof(*more));

		if (!more)
			return failed("list the QPs", ENOMEM);
		entry->qps = more;
		memcpy(more + entry->qp_count, report->qps, count * sizeof(*more));
		entry->qp_count += (uint32_t)count;
	}
	return true;
}

/* Each process closes the socket when it is done, so the end of file is the last one's. */
static bool collect(struct census *census, int fd)
{
	static struct report report;
	ssize_t size;

	while (sys_wait(fd, POLLIN, PATIENCE) && (size = recv(fd, &report, sizeof(report), 0)) >=
							 (ssize_t)offsetof(struct report, qps))
		if (!take_report(census, &report,
				 ((size_t)size - offsetof(struct report, qps)) /
					 sizeof(report.qps[0])))
			return false;
	return true;
}

bool census_order(struct census *census, struct order order, pid_t pid)
{
	struct message message = { .type = MESSAGE_ORDER, .order = order };
	int ends[2], err = 0;

	if (!census->device_count)
		return true;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return failed("make a socket", errno);

	struct fd_list reports = { 1, { ends[1] } };

	for (struct process_entry *entry = census->processes;
	     entry < census->processes + census->process_count; entry++) {
		entry->asked = !pid || entry->facts.pid == pid;
		message.order.process = pid ? entry->facts.process : 0;
		if (pid && entry->asked && !err)
			err = session_call_with(&message, &reports, NULL);
	}
	if (!pid)
		err = session_call_with(&message, &reports, NULL);
	fd_list_close(&reports);

	if (err == ENOBUFS)
		log_line(
			"a stopped process has too many faults waiting, and misses this one; let it go on, and try again");
	else if (err)
		failed("reach the agent", err);

	bool ok = !err && collect(census, ends[0]);

	fd_close(ends[0]);
	return ok;
}

void census_free(struct census *census)
{
	while (census->process_count)
		free(census->processes[--census->process_count].qps);
	free(census->processes);
	*census = (struct census){ 0 };
}
