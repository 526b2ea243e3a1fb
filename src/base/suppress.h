/* --suppress: the libraries whose findings the user does not want. */
#pragma once
#include "base/base.h"

#define MAX_SUPPRESSIONS 16
#define LIBRARY_NAME_SIZE 64

struct suppressions {
	uint32_t count;
	struct suppression {
		uint32_t kinds;			 /* a bit for each enum finding_kind */
		char library[LIBRARY_NAME_SIZE]; /* how its file's name begins, perhaps after "lib"
						  */
	} all[MAX_SUPPRESSIONS];
};

/*
 * Whether a finding is a suppressed library's. It belongs to the places that its text names, as
 * FILE+OFFSET; or if there is none, to whoever is calling the verb.
 */
bool is_suppressed(const struct suppressions *list, unsigned int kind, const char *text);
