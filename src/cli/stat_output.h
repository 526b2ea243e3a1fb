/* The two forms of `urnic stat`. */
#pragma once
#include "cli/survey.h"

/* With an `earlier` survey that is not empty, it shows rates in place of totals. */
void print_tables(const struct survey *survey, const struct survey *earlier);

void print_json(const struct survey *survey);
