/* Takes lines off a text that has been through a terminal, a mail or a web page. */
#pragma once

#include "base/base.h"

#define DUMP_LINE_SIZE 512

struct dump_text {
	const char *at, *end;
	uint32_t line; /* the number of the one that was taken last */
};

/* Gives the next line plain, without what quotes it, and cut to size. Returns false at the end. */
bool dump_text_next(struct dump_text *text, char line[DUMP_LINE_SIZE]);
