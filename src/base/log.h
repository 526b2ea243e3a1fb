/* Messages for the user. Each is one line, written whole, on stderr or in the file of --log. */
#pragma once

#include <errno.h>

#include "base/base.h"
#include "base/suppress.h"

/* Adds "urnic: " and the newline. Keeps errno. */
void log_line(const char *format, ...) PRINTF(1);

/* From now on lines go to the end of this file, or with NULL to stderr. The path must last. */
void log_to_file(const char *path);

/* Limits how often one place in the code speaks. */
struct log_site {
	nanos window_start; /* when the present few seconds began */
	uint32_t lines;	    /* in that time, with those that were hidden */
};

/* A line that comes again is only counted, and shown at its 10th time, its 100th and so on. */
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
	X(REGION, "region") X(QUEUE, "queue") X(STRICT, "strict") X(UNUSED, "unused") \
	X(RAILS, "rails")

enum finding_kind {
#define X(constant, name) FINDING_##constant,
	FOR_EACH_FINDING(X)
#undef X
	FINDING_KINDS,
};
/* clang-format on */

#define ALL_FINDINGS ((1U << FINDING_KINDS) - 1)

/*
 * The file through which a job's processes report to `urnic run --error-exitcode`. Each adds a byte
 * for its first finding, and another when it first uses the device.
 */
#define FINDINGS_VARIABLE "URNIC_FINDINGS"
#define MARK_OF_FINDING '\n'
#define MARK_OF_USE '+'

/* What the user has asked for. All that it points to must last. */
struct finding_options {
	uint32_t kinds;	  /* to be reported, with a bit for each */
	int exit_status;  /* that of --error-exitcode, or 0 */
	const char *file; /* that of FINDINGS_VARIABLE, or NULL */
	const struct suppressions *suppressions;
};

void log_choose_findings(struct finding_options options);

/* The program has made a PD, without which it can only look at the device. */
void log_note_use(void);

/* For on_exit(). With --error-exitcode, changes the status if there was a finding. */
void log_exit_on_findings(int status, void *unused);

/* Reports a finding and counts it, if the user wants to hear of it. Returns whether so. */
bool log_finding(struct log_site *site, enum finding_kind kind, const char *format, ...) PRINTF(3);

/* For `site`: no limit, or no line at all. */
extern struct log_site log_always, log_never;

/* A bug of the program's that --check has found. */
#define finding(kind, ...)                                      \
	({                                                      \
		static struct log_site site_;                   \
		if (checking)                                   \
			log_finding(&site_, kind, __VA_ARGS__); \
	})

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
