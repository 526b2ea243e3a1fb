/* The two forms of `urnic why`, on stdout. */
#pragma once
#include "cli/why/verdict.h"

void verdict_print(const struct verdict *verdict);
void verdict_print_json(const struct verdict *verdict);
