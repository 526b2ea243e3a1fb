/* Parses the text of --link and of `urnic fault link`. */
#include "fault/shape.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

#define MAX_TEXT 200
#define MAX_DELAY (10 * SECOND)
#define MIN_RATE 100000
#define MAX_RATE 1000000000000

static bool is_off(const char *text)
{
	return text_is(text, "0") || text_is(text, "off") || text_is(text, "none");
}

static bool means_bits(const char *unit)
{
	static const char *const words[] = {
		"", "b", "bit", "bits", "bit/s", "bits/s", "b/s", "bps"
	};

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (text_is(unit, words[i]))
			return true;
	return false;
}

/* These return NULL, or the forms that would have been valid. */

static const char *read_rate(uint64_t *rate, const char *text)
{
	static const char prefixes[] = "kmgt";
	uint64_t value;
	const char *unit = text_read_decimal(text, &value);
	const char *prefix = unit && *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;

	if (prefix && unit[1] == 'B' && strncmp(unit + 1, "BIT", strlen("BIT")) != 0)
		return "bits a second, as in 10g or 10Gbit, since a capital B may mean bytes";
	if (prefix && means_bits(unit + 1)) {
		double bits = (double)value / MILLION;

		for (const char *step = prefixes; step <= prefix; step++)
			bits *= 1000;
		*rate = bits <= MAX_RATE ? (uint64_t)bits : 0;
		if (*rate >= MIN_RATE)
			return NULL;
	}
	return "bits a second with k, m or g, from 100k to 1000g, or off";
}

static const char *read_item(struct link_shape *shape, char *item)
{
	const char *name = strsep(&item, "="), *value = item ?: "";
	uint64_t *member = text_is(name, "rate")    ? &shape->rate
			   : text_is(name, "delay") ? &shape->delay
			   : text_is(name, "loss")  ? &shape->loss
						    : NULL;

	if (!item && is_off(name)) {
		*shape = (struct link_shape){ 0 };
		return NULL;
	}
	if (!member)
		return "any of rate=10g, delay=20us and loss=0.1%, with commas between them; or off";
	*member = 0;
	if (is_off(value))
		return NULL;
	if (member == &shape->rate)
		return read_rate(member, value);
	if (member == &shape->loss)
		return text_read_share(value, member) ? NULL : "a share such as 1% or 0.1%";
	return text_read_time(value, MAX_DELAY, member)
		       ? NULL
		       : "a time of up to 10s, such as 20us or 2ms";
}

bool link_shape_parse(struct link_shape *shape, const char *text, char problem[FAULT_PROBLEM_SIZE])
{
	char copy[MAX_TEXT], *list = copy;

	if (snprintf(copy, sizeof(copy), "%s", text) >= MAX_TEXT) {
		snprintf(problem, FAULT_PROBLEM_SIZE, "a link's shape has at most %d characters",
			 MAX_TEXT - 1);
		return false;
	}
	for (char *item; (item = text_next_item(&list));) {
		int length = (int)strlen(item);
		const char *wanted = read_item(shape, item);

		if (wanted) {
			snprintf(problem, FAULT_PROBLEM_SIZE, "a link cannot have '%.*s': give %s",
				 length, text + (item - copy), wanted);
			return false;
		}
	}
	return true;
}
