/* The events of all of a trace's processes, on one clock. */
#pragma once
#include "base/trace_layout.h"

struct part {
	struct trace_header header;
	nanos kept_from; /* the time of its oldest event */
};

struct stamped_event {
	struct trace_event event; /* its `subject` is only the QP */
	nanos time;		  /* from the start of the first process, and never 0 */
	uint32_t part;
	uint32_t order; /* in which its process has recorded it, as far as one thread goes */
	uint8_t kind;	/* enum trace_kind */
};

struct recording {
	struct part *parts; /* by host and pid */
	uint32_t part_count;
	struct stamped_event *events; /* by part, by QP, and then by time */
	size_t event_count;
	nanos began; /* on the wall's clock */
	nanos end;   /* the time of the last event */
	uint64_t dropped;
};

/* Reads the parts in a directory, also of processes that still run. Returns 0 or an errno. */
int recording_read(struct recording *recording, const char *directory);

/* Also after a failure. */
void recording_free(struct recording *recording);
