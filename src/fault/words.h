/* Rules and shapes as text again, in the form that their parsers read. */
#pragma once
#include <stdio.h>

#include "fault/shape.h"

void fault_rules_print(FILE *to, const struct fault_rules *rules);
void link_shape_print(FILE *to, const struct link_shape *shape);
