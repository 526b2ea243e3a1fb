/* The text of --hostile: a seed and the names of liberties, with commas between them. */
#pragma once

#include "base/liberties.h"
#include "fault/rules.h"

/* Returns false, with a line for the user that has the word at fault and the valid forms. */
bool hostility_parse(struct hostility *hostility, const char *text,
		     char problem[FAULT_PROBLEM_SIZE]);
