/* The shape of a lab's link, and its text, as in rate=10g,delay=20us,loss=0.1%. */
#pragma once
#include "fault/rules.h"

/* All zeros for a link that is left alone. */
struct link_shape {
	uint64_t rate; /* in bits a second, each way; 0 for no limit */
	nanos delay;   /* each way */
	uint64_t loss; /* out of ALWAYS */
};

/* Changes what the text names, and leaves the rest. Returns false, with a line for the user. */
bool link_shape_parse(struct link_shape *shape, const char *text, char problem[FAULT_PROBLEM_SIZE]);
