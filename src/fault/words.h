/* Rules and shapes as text again, in the form that their parsers read. */
#pragma once
#include <stdio.h>

#include "fault/shape.h"

void fault_rules_print(FILE *to, const struct fault_rules *rules);
void link_shape_print(FILE *to, const struct link_shape *shape);

#define FAULT_TEXT_SIZE 2048

/* Makes one list of words such as `loss=1% delay=1 ms`. Returns false if it is empty or cut short.
 */
bool fault_words_join(char text[FAULT_TEXT_SIZE], char *const *words);
