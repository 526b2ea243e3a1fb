/* Messages for the user. Each is one line, written whole, on stderr or in the file of --log. */
#pragma once

#include <errno.h>

#include "base/base.h"

/* Adds "urnic: " and the newline. Keeps errno. */
void log_line(const char *format, ...) PRINTF(1);

/* From now on lines go to the end of this file, or with NULL to stderr. The path must last. */
void log_to_file(const char *path);

/* Limits how often one place in the code speaks. */
struct log_site {
	nanos window_start; /* when the present few seconds began */
	uint32_t lines;	    /* in that time, with those that were hidden */
};

void log_limited(struct log_site *site, const char *format, ...) PRINTF(2) __attribute__((cold));

/* Such lines go to `take` from now on, without prefix and newline. For the agent, which has no
 * stderr. */
void log_divert_limited(void (*take)(const char *line));

/* For a problem that the user must hear of, and that may repeat. */
#define complain(...)                             \
	({                                        \
		static struct log_site site_;     \
		log_limited(&site_, __VA_ARGS__); \
	})

/* Whether --explain, --check and --strict are on. */
extern bool explaining, checking, strict;

/* Whether anybody asks for the mistakes that urnic otherwise forgives. */
static inline bool wary(void)
{
	return unlikely(strict | checking);
}

/* For what is worth knowing, but would be the same each time. */
#define say_once(...)                                                     \
	({                                                                \
		static bool said_;                                        \
		if (!__atomic_exchange_n(&said_, true, __ATOMIC_RELAXED)) \
			log_line(__VA_ARGS__);                            \
	})

/* X(constant, name) */
/* clang-format off */
#define FOR_EACH_FINDING(X) \
	X(LEAK, "leak") X(EVENT, "event") X(BUFFER, "buffer") X(OVERLAP, "overlap") \
	X(REGION, "region") X(QUEUE, "queue") X(STRICT, "strict")

enum finding_kind {
#define X(constant, name) FINDING_##constant,
	FOR_EACH_FINDING(X)
#undef X
	FINDING_KINDS,
};
/* clang-format on */

#define ALL_FINDINGS ((1U << FINDING_KINDS) - 1)

/* The file through which a job's processes tell `urnic run --error-exitcode` of a finding. */
#define FINDINGS_VARIABLE "URNIC_FINDINGS"

/*
 * Sets the kinds that the user wants to hear of, with a bit for each, and the status of
 * --error-exitcode or 0. `file` is that of FINDINGS_VARIABLE, or NULL; it must last.
 */
void log_choose_findings(uint32_t kinds, int exit_status, const char *file);

/* For on_exit(). With --error-exitcode, changes the status if there was a finding. */
void log_exit_on_findings(int status, void *unused);

/* Counts a finding. Returns whether the user wants to hear of its kind. */
bool log_finding(enum finding_kind kind);

/* A bug of the program's that --check has found. */
#define finding(kind, ...) (log_finding(kind) ? complain("check: " __VA_ARGS__) : (void)0)

/* Gives the reason for a refusal, an error or a drop, if the user asked for reasons. */
#define explain(...) (unlikely(explaining) ? complain(__VA_ARGS__) : (void)0)

/* Yields `result`, so that no refusal is written without its reason. */
#define refuse(result, ...) (explain(__VA_ARGS__), (result))

/*
 * For what Linux or a card would refuse. With --strict this is refuse(). Otherwise it yields 0, and
 * --check names the mistake.
 */
#define mistake(result, ...) \
	(strict ? refuse(result, __VA_ARGS__) : (checking ? forgiven(__VA_ARGS__) : (void)0, 0))
#define forgiven(format, ...) \
	finding(FINDING_STRICT, format "; this fails on a card, and with --strict", ##__VA_ARGS__)

/* For functions that report through errno. */
static inline void *null_with(int err)
{
	errno = err;
	return NULL;
}

static inline int minus_one_with(int err)
{
	errno = err;
	return -1;
}
