/* The parts of the sentences of `urnic why`. Each text lasts to the end of the enclosing block. */
#pragma once
#include "cli/queue_words.h"
#include "cli/why/scene.h"

#define WORDS_SIZE 640
#define WORDS ((char[WORDS_SIZE]){ 0 })

/* As in "node2". What a program or a host calls itself is escaped. */
#define HOST(host) host_words(host, WORDS)
const char *host_words(const struct surveyed_host *host, char *text);

/* As in "rank 1 (train, pid 31 on node2)", or "process 31 (train on node2)". */
#define WHO(actor) process_words((actor)->host, &(actor)->now->facts, WORDS)
const char *process_words(const struct surveyed_host *host, const struct process_facts *facts,
			  char *text);

/* As in "rank 1", or "process 31". */
#define SHORT(actor) actor_short_words(actor, WORDS)
const char *actor_short_words(const struct actor *actor, char *text);

/* As in "QP 0x14a001 of rank 1 (train, pid 31 on node2)". */
#define QP(end) end_words(end, WORDS)
const char *end_words(const struct end *end, char *text);

/* As in "the device urnic0 on node2". */
#define DEVICE(host, device) device_words(host, device, WORDS)
const char *device_words(const struct surveyed_host *host, uint32_t device, char *text);

/* As in "198.18.0.2:7174". */
#define ENDPOINT(endpoint) endpoint_words(endpoint, WORDS)
const char *endpoint_words(const struct ip_endpoint *endpoint, char *text);

/* As in "polls a CQ", for one process or for several. */
const char *doing_words(enum doing doing, bool several);
/* As in "polling", for JSON. */
const char *doing_name(enum doing doing);

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}
