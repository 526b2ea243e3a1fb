/* Reading words as people type them: with stray spaces, a CR at the end, and in either case. */
#pragma once
#include "base/base.h"

#define SPACES " \t\r\n"

/* Drops the spaces at both ends, in place. Returns the new start. */
char *text_trim(char *text);

/* Whether the text is this word, but for case and the spaces around it. */
bool text_is(const char *text, const char *word);

/*
 * Takes the next item off a list with commas, trimmed, and cuts the list in place. Returns NULL
 * after the last, which a comma may follow.
 */
char *text_next_item(char **list);

/* Reads 1, true, yes or on, and their opposites. Returns false for any other text. */
bool text_read_switch(const char *text, bool *on);

/* Reads a whole decimal number within these bounds. */
bool text_read_number(const char *text, long low, long high, long *value);

/* Decimals are read as millionths. */
#define MILLION UINT64_C(1000000)

/* Reads a number such as 2, 2.5 or .5. Returns what follows it and any spaces, or NULL. */
const char *text_read_decimal(const char *text, uint64_t *millionths);

/* Reads a time with its unit, us, ms or s, of up to `most`. */
bool text_read_time(const char *text, nanos most, nanos *time);

/* Reads a share such as 0.1%, as a part of 2^32. */
bool text_read_share(const char *text, uint64_t *share);
