/* Asks the agent for the processes, and collects their reports. For `urnic stat` and netlink. */
#include "client/snapshot.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "client/handshake.h"
#include "client/reply.h"

/* How long to wait for the next report. The short time is for those that are unlikely to answer. */
#define PATIENCE (2 * SECOND)
#define SHORT_PATIENCE (100 * MILLISECOND)
#define SILENT_PLACES 256

/*
 * The processes that did not answer last time, by number_and_pid(). One `rdma` command asks many
 * times, and must not wait long each time for a process that is frozen. Atomic.
 */
static uint64_t silent[SILENT_PLACES];

static uint64_t number_and_pid(const struct process_entry *entry)
{
	return (uint64_t)entry->facts.process << 32 | (uint32_t)entry->facts.pid;
}

static uint64_t *place_in_silent(const struct process_entry *entry)
{
	return &silent[(entry->facts.process + (uint32_t)entry->facts.pid) % ARRAY_SIZE(silent)];
}

static bool was_silent(const struct process_entry *entry)
{
	return load_relaxed(place_in_silent(entry)) == number_and_pid(entry);
}

static bool failed(const char *step, int err)
{
	log_line("cannot %s: %s", step, strerror(err));
	return false;
}

/* Sends the agent a request, and overwrites it with the reply. Returns 0 or an errno. */
static int snapshot_call(const struct snapshot *snapshot, struct message *message,
			 const struct fd_list *sent, struct fd_list *received)
{
	int err = message_send(snapshot->socket, message, sent);

	if (!err)
		err = reply_receive(snapshot->socket, message, received, true);
	return err ?: message->status;
}

/* Returns 0, ECONNRESET if no agent runs, or another errno. */
static int connect_without_options(struct snapshot *snapshot)
{
	/* The process's own would open ports and files, and need its interfaces to be up. */
	static struct settings none;
	struct session session = { -1, -1 };
	int err = settings_get() ? shake_hands(&session, &none, -1, 0) : EINVAL;

	if (err)
		return err;
	fd_keep(&snapshot->socket, session.socket);
	return 0;
}

int snapshot_ask(struct message *message)
{
	struct snapshot snapshot = { 0 };
	int err = connect_without_options(&snapshot);

	if (err)
		return err;
	err = snapshot_call(&snapshot, message, NULL, NULL);
	fd_drop(&snapshot.socket);
	return err;
}

/* All requests leave before the first reply is read, since on a busy host each wait is long. */
static void add_devices(struct snapshot *snapshot)
{
	struct message message = { .type = MESSAGE_COUNTERS };
	uint32_t asked = 0;

	for (; asked < MAX_DEVICES; asked++) {
		message.port.device = asked;
		if (message_send(snapshot->socket, &message, NULL))
			break;
	}
	for (uint32_t device = 0;
	     device < asked && !reply_receive(snapshot->socket, &message, NULL, true); device++) {
		if (message.status)
			continue;
		snapshot->devices[device] = message.port;
		if (message.port.down || message.port.plugs[device] % 2 ||
		    message.port.counters.value[COUNT_XMIT_PACKETS])
			snapshot->device_count = MAX(snapshot->device_count, device + 1);
	}
}

static bool take(struct snapshot *snapshot, bool with_cm)
{
	struct message message = { .type = MESSAGE_PROCESS };

	*snapshot = (struct snapshot){ sys_now() };

	int err = connect_without_options(snapshot);

	if (err == EMFILE)
		failed("reach the agent", err);
	if (err)
		return err == ECONNRESET;
	while (!snapshot_call(snapshot, &message, NULL, NULL)) {
		if (message.process.only_cm && !with_cm)
			continue;

		struct process_entry *more = reallocarray(
			snapshot->processes, snapshot->process_count + 1, sizeof(*more));

		if (!more)
			return failed("list the processes", ENOMEM);
		snapshot->processes = more;
		more[snapshot->process_count++] = (struct process_entry){ message.process };
	}
	snapshot->device_count = CLAMP(message.process.devices, 1, MAX_DEVICES);
	add_devices(snapshot);
	return true;
}

bool snapshot_take(struct snapshot *snapshot)
{
	return take(snapshot, false);
}

bool snapshot_take_all(struct snapshot *snapshot)
{
	return take(snapshot, true);
}

static bool map_facts(struct process_entry *entry, const struct report *report, int fd, size_t each)
{
	size_t cqs_at = report->count * each;
	size_t events_at = cqs_at + report->cq_count * sizeof(*entry->cqs);

	entry->size = events_at + report->event_count * sizeof(*entry->events);
	entry->records = sys_map(fd, entry->size);
	if (!entry->records)
		return false;
	entry->cqs = (void *)((char *)entry->records + cqs_at);
	entry->events = (void *)((char *)entry->records + events_at);
	entry->count = report->count;
	entry->cq_count = report->cq_count;
	entry->event_count = report->event_count;
	return true;
}

/* `each` is the size of one of its QPs or objects. */
static bool take_report(struct snapshot *snapshot, const struct report *report,
			const struct fd_list *fds, size_t each)
{
	for (struct process_entry *entry = snapshot->processes;
	     entry < snapshot->processes + snapshot->process_count; entry++) {
		if (entry->facts.process != report->process || entry->answered)
			continue;
		if (fds->count && !map_facts(entry, report, fds->fds[0], each))
			return failed("keep the reports", errno);
		entry->facts_lost =
			(report->count || report->cq_count || report->event_count) && !fds->count;
		entry->activity = report->activity;
		entry->answered = !entry->facts_lost;
		entry->affected = report->affected;
	}
	return true;
}

static nanos patience(const struct snapshot *snapshot)
{
	for (const struct process_entry *entry = snapshot->processes;
	     entry < snapshot->processes + snapshot->process_count; entry++)
		if (entry->asked && !entry->answered && !entry->facts.stopped && !was_silent(entry))
			return PATIENCE;
	return SHORT_PATIENCE;
}

static void note_silence(struct snapshot *snapshot, bool timed_out)
{
	for (struct process_entry *entry = snapshot->processes;
	     entry < snapshot->processes + snapshot->process_count; entry++) {
		/* Any other that has not answered has ended meanwhile. */
		bool is_there = timed_out || entry->facts.stopped || entry->facts_lost;

		if (entry->answered && was_silent(entry)) {
			store_relaxed(place_in_silent(entry), 0);
		} else if (entry->asked && !entry->answered && is_there) {
			entry->newly_silent = !was_silent(entry);
			store_relaxed(place_in_silent(entry), number_and_pid(entry));
		}
	}
}

/* Each process closes the socket when it is done, so the end of file is the last one's. */
static bool collect(struct snapshot *snapshot, int fd, size_t each)
{
	bool ok = true, in_time = true;

	while (ok && (in_time = readable_within(fd, patience(snapshot)))) {
		struct message message;
		struct fd_list fds;
		int err = message_receive(fd, &message, &fds, 0);

		if (err == ECONNRESET)
			break;
		ok = err ? failed("read the reports", err)
			 : take_report(snapshot, &message.report, &fds, each);
		fd_list_close(&fds);
	}
	if (ok)
		note_silence(snapshot, !in_time);
	return ok;
}

bool snapshot_command(struct snapshot *snapshot, struct device_command command, pid_t pid)
{
	struct message message = { .type = MESSAGE_COMMAND, .command = command };
	int ends[2], err = 0;

	if (!snapshot->device_count)
		return true;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
		return failed("make a socket", errno);

	struct fd_list reports = { 1, { fd_private(ends[1]) } };

	for (struct process_entry *entry = snapshot->processes;
	     entry < snapshot->processes + snapshot->process_count; entry++) {
		entry->asked = !pid || entry->facts.pid == pid;
		message.command.process = pid ? entry->facts.process : 0;
		if (pid && entry->asked && !err)
			err = snapshot_call(snapshot, &message, &reports, NULL);
	}
	if (!pid)
		err = snapshot_call(snapshot, &message, &reports, NULL);
	fd_list_close(&reports);

	if (err == ENOBUFS)
		log_line(
			"a stopped process has too many faults waiting, and misses this one; let it go on, and try again");
	else if (err)
		failed("reach the agent", err);

	size_t each = command.what == DEVICE_COMMAND_LIST ? sizeof(struct object_facts)
							  : sizeof(struct qp_facts);
	bool ok = !err && collect(snapshot, ends[0], each);

	fd_close(ends[0]);
	return ok;
}

bool snapshot_list_ids(struct snapshot *snapshot)
{
	struct fd_list fds = { 0 };

	if (!snapshot->device_count)
		return true;

	int err =
		snapshot_call(snapshot, &(struct message){ .type = MESSAGE_LIST_IDS }, NULL, &fds);
	off_t size = err ? 0 : lseek(fds.fds[0], 0, SEEK_END);

	if (size > 0 && !(snapshot->ids = sys_map(fds.fds[0], (size_t)size)))
		err = errno;
	if (snapshot->ids)
		snapshot->id_count = (uint32_t)((size_t)size / sizeof(*snapshot->ids));
	fd_list_close(&fds);
	/* An agent that has just ended had none. */
	return !err || err == ECONNRESET || failed("list the rdma_cm ids", err);
}

bool snapshot_last_owner(const struct snapshot *snapshot, uint32_t lane_id,
			 struct process_facts *facts)
{
	struct message message = { .type = MESSAGE_LAST_OWNER,
				   .process.lanes = { (uint16_t)lane_id } };

	if (!snapshot->device_count || snapshot_call(snapshot, &message, NULL, NULL))
		return false;
	*facts = message.process;
	return true;
}

bool snapshot_rules(const struct snapshot *snapshot, struct message_rules *request)
{
	struct message message = { .type = MESSAGE_RULES, .rules = *request };
	int err = snapshot->device_count ? snapshot_call(snapshot, &message, NULL, NULL) : 0;

	*request = message.rules;
	if (err == ENOSPC)
		log_line("at most 16 processes can have rules of their own");
	else if (err)
		failed("reach the agent", err);
	return !err;
}

void snapshot_free(struct snapshot *snapshot)
{
	for (uint32_t i = 0; i < snapshot->process_count; i++)
		sys_unmap(snapshot->processes[i].records, snapshot->processes[i].size);
	free(snapshot->processes);
	sys_unmap(snapshot->ids, snapshot->id_count * sizeof(*snapshot->ids));
	if (snapshot->device_count)
		fd_close(snapshot->socket);
	*snapshot = (struct snapshot){ 0 };
}
