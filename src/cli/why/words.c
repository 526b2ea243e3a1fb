/* Names hosts, processes, QPs and statuses. */
#include "cli/why/words.h"

#include <stdio.h>

#include "cli/lab/hosts.h"
#include "cli/stat_words.h"

/* `text` has room for four times as much. */
static const char *escaped(const char *from, char *text)
{
	for (char *to = text; *from; from++)
		to += sprintf(to, is_plain(*from) ? "%c" : "\\x%02x", (unsigned char)*from);
	return text;
}

const char *host_words(const struct surveyed_host *host, char *text)
{
	if (lab) {
		snprintf(text, WORDS_SIZE, HOST_NAME, host->number);
		return text;
	}
	return escaped(whoami().host, text);
}

const char *process_words(const struct surveyed_host *host, const struct process_facts *facts,
			  char *text)
{
	char command[4 * sizeof(facts->command)] = "", name[4 * HOST_NAME_SIZE] = "";

	escaped(facts->command, command);
	/* Containers may share an instance, each under a name of its own. */
	if (lab)
		snprintf(name, sizeof(name), HOST_NAME, host->number);
	else
		escaped(facts->whoami.host, name);
	if (facts->whoami.rank == NO_RANK)
		snprintf(text, WORDS_SIZE, "process %d (%s on %s)", facts->pid, command, name);
	else
		snprintf(text, WORDS_SIZE, "rank %d (%s, pid %d on %s)", facts->whoami.rank,
			 command, facts->pid, name);
	return text;
}

const char *actor_short_words(const struct actor *actor, char *text)
{
	const struct process_facts *facts = &actor->now->facts;

	if (facts->whoami.rank == NO_RANK)
		snprintf(text, WORDS_SIZE, "process %d", facts->pid);
	else
		snprintf(text, WORDS_SIZE, "rank %d", facts->whoami.rank);
	return text;
}

const char *end_words(const struct end *end, char *text)
{
	snprintf(text, WORDS_SIZE, "QP %#x of %.600s", end->now->qpn, WHO(end->actor));
	return text;
}

const char *device_words(const struct surveyed_host *host, uint32_t device, char *text)
{
	snprintf(text, WORDS_SIZE, "the device %.200s%u on %.300s",
		 escaped(device_prefix(&host->snapshot), WORDS), device, HOST(host));
	return text;
}

const char *endpoint_words(const struct ip_endpoint *endpoint, char *text)
{
	snprintf(text, WORDS_SIZE, gid_is_ipv4(&endpoint->address) ? "%s:%u" : "[%s]:%u",
		 gid_text(&endpoint->address), endpoint->port);
	return text;
}

static const struct {
	const char *name, *one, *several;
} doings[DOINGS] = {
	[DOING_STOPPED] = { .name = "stopped", .one = "is stopped", .several = "are stopped" },
	[DOING_SILENT] = { .name = "silent", .one = "does not answer", .several = "do not answer" },
	[DOING_UNKNOWN] = { .name = "unknown",
			    .one = "was seen only once",
			    .several = "were seen only once" },
	[DOING_POLLS] = { .name = "polling", .one = "polls a CQ", .several = "poll a CQ" },
	[DOING_AWAITS] = { .name = "awaiting",
			   .one = "sleeps until a CQ has an event",
			   .several = "sleep until a CQ has an event" },
	[DOING_SPINS] = { .name = "running",
			  .one = "runs, and may be polling an mlx5 ring",
			  .several = "run, and may be polling mlx5 rings" },
	[DOING_RUNS] = { .name = "running",
			 .one = "runs, and polls no CQ",
			 .several = "run, and poll no CQ" },
	[DOING_SLEEPS] = { .name = "sleeping",
			   .one = "sleeps, and waits for no CQ",
			   .several = "sleep, and wait for no CQ" },
};

const char *doing_words(enum doing doing, bool several)
{
	return several ? doings[doing].several : doings[doing].one;
}

const char *doing_name(enum doing doing)
{
	return doings[doing].name;
}
