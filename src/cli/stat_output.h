/* The two forms of `urnic stat`. */
#pragma once
#include "cli/survey.h"

/* With an `earlier` survey that is not empty, it shows rates in place of totals. */
void print_tables(const struct survey *survey, const struct survey *earlier);

void print_json(const struct survey *survey);

/* A column of bytes; with a `period`, their growth in it as bits a second. */
void print_amount(uint64_t bytes, uint64_t earlier, nanos period);

/* Whether this is a lab with switches. */
bool has_fabric_to_show(void);
/* From its second call on, it shows rates in place of totals. */
void print_fabric_tables(void);
/* One member of an object. Its list is empty in a lab without switches. */
void print_json_fabrics(void);
