/* The events of Chrome's trace format, which Perfetto reads too. */
#pragma once
#include <stdio.h>

#include "base/base.h"

/* The format calls it a thread. Its slices must nest, so those that overlap take several rows. */
struct row {
	uint32_t pid, tid;
};

struct chrome {
	FILE *file;
	bool has_events;
	bool has_arguments; /* of the event at hand */
	uint32_t last_tid;
};

void chrome_begin(struct chrome *chrome, FILE *file);
/* `dropped` counts events, and `began` is on the wall's clock. */
void chrome_end(struct chrome *chrome, uint64_t dropped, nanos began);

/* The names may hold any bytes. Processes and rows are shown in the order of these calls. */
void chrome_process(struct chrome *chrome, uint32_t pid, const char *name);
struct row chrome_row(struct chrome *chrome, uint32_t pid, const char *name);

/* Each of these begins an event. Its arguments may follow, and then chrome_close() must. */
void chrome_slice(struct chrome *chrome, struct row row, const char *category, const char *name,
		  nanos from, nanos to);
void chrome_mark(struct chrome *chrome, struct row row, const char *category, const char *name,
		 nanos time);
void chrome_number(struct chrome *chrome, const char *name, int64_t value);
void chrome_text(struct chrome *chrome, const char *name, const char *format, ...) PRINTF(3);
void chrome_close(struct chrome *chrome);

/* One end of an arrow, at the innermost slice that has this time. */
void chrome_arrow(struct chrome *chrome, struct row row, nanos time, size_t id, bool is_head);

/* Whether the file, which has this size, ends as chrome_end() leaves one. */
bool chrome_wrote(const char *path, off_t size);
