/* `urnic why --json`. */
#include <stdio.h>

#include "abi/lab_state.h"
#include "cli/stat_words.h"
#include "cli/why/output.h"
#include "cli/why/words.h"

static void print_text(const char *text)
{
	putchar('"');
	print_escaped(text, true);
	putchar('"');
}

/* -1 is null. */
static void print_number(const char *name, int64_t number)
{
	printf(number < 0 ? ",\"%s\":null" : ",\"%s\":%lld", name, (long long)number);
}

/* Leaves the object open. Either may be NULL. */
static void begin_party(const struct surveyed_host *host, const struct process_facts *facts)
{
	printf("{\"host\":");
	if (!host)
		printf("null");
	else
		print_text(lab ? HOST(host) : facts ? facts->whoami.host : whoami().host);
	print_number("pid", facts ? facts->pid : -1);
	print_number("rank", facts ? facts->whoami.rank : -1);
	printf(",\"command\":");
	if (facts)
		print_text(facts->command);
	else
		printf("null");
}

static void print_party(const char *name, const struct party *party)
{
	printf(",\"%s\":", name);
	if (!party->host && !party->address) {
		printf("null");
		return;
	}
	begin_party(party->host, party->actor ? &party->actor->now->facts : party->former);
	print_number("qpn", party->qpn ? (int64_t)party->qpn : -1);
	print_number("cq", party->cq ? (int64_t)party->cq->number : -1);
	printf(party->address ? ",\"address\":\"%s\"}" : ",\"address\":null}",
	       party->address ? gid_text(party->address) : "");
}

static void print_reason(const struct reason *reason)
{
	printf("{\"cause\":\"%s\",\"text\":", cause_name(reason->cause));
	print_text(reason->text);
	print_party("culprit", &reason->culprit);
	print_party("peer", &reason->peer);
	printf(",\"count\":%u,\"depth\":%u,\"chain\":[", reason->count, reason->depth);
	for (uint32_t i = 0; i < reason->chain_length; i++) {
		fputs(i ? "," : "", stdout);
		begin_party(reason->chain[i]->host, &reason->chain[i]->now->facts);
		putchar('}');
	}
	printf("]}");
}

void verdict_print_json(const struct verdict *verdict)
{
	const struct scene *scene = verdict->scene;

	printf("{\"stuck\":%s,\"seconds\":%.3f,\"reasons\":[", verdict->count ? "true" : "false",
	       (double)scene->span / SECOND);
	for (uint32_t i = 0; i < verdict->count; i++) {
		fputs(i ? "," : "", stdout);
		print_reason(&verdict->reasons[i]);
	}
	printf("],\"processes\":[");
	for_each_actor(actor, scene) {
		fputs(actor == scene->actors ? "" : ",", stdout);
		begin_party(actor->host, &actor->now->facts);
		printf(",\"activity\":\"%s\",\"progress\":%s}", doing_name(actor->doing),
		       actor->still ? "false" : "true");
	}
	puts("]}");
}
