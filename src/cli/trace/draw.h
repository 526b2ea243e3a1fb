/* A timeline as slices, marks and arrows. */
#pragma once
#include <stdio.h>

#include "cli/trace/timeline.h"

/* Writes the whole file. Returns 0 or an errno, but leaves those of writing to the caller. */
int timeline_draw(const struct timeline *timeline, FILE *file);
