/* Reads words, lists and numbers, whatever the program's locale. */
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define MAX_WHOLE_DIGITS 9

static const char *skip_spaces(const char *text)
{
	return text + strspn(text, SPACES);
}

char *text_trim(char *text)
{
	text += strspn(text, SPACES);
	for (size_t length = strlen(text); length && strchr(SPACES, text[length - 1]);)
		text[--length] = '\0';
	return text;
}

bool text_is(const char *text, const char *word)
{
	text = skip_spaces(text);
	return !strncasecmp(text, word, strlen(word)) && !*skip_spaces(text + strlen(word));
}

char *text_next_item(char **list)
{
	char *item = strsep(list, ",");

	if (*list && !*skip_spaces(*list))
		*list = NULL;
	return item ? text_trim(item) : NULL;
}

bool text_read_switch(const char *text, bool *on)
{
	static const char *const words[] = { "0", "1", "false", "true", "no", "yes", "off", "on" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (text_is(text, words[i])) {
			*on = i % 2;
			return true;
		}
	}
	return false;
}

bool text_read_number(const char *text, long low, long high, long *value)
{
	char *end;

	text = skip_spaces(text);
	*value = strtol(text, &end, 10);
	return strspn(text, DIGITS) && !*skip_spaces(end) && *value >= low && *value <= high;
}

/* strtod() would follow the program's locale. */
const char *text_read_decimal(const char *text, uint64_t *millionths)
{
	text = skip_spaces(text);

	size_t whole = strspn(text, DIGITS);
	const char *at = text + whole;

	if (whole > MAX_WHOLE_DIGITS || (!whole && (*at != '.' || !strspn(at + 1, DIGITS))))
		return NULL;
	*millionths = strtoull(text, NULL, 10) * MILLION;
	if (*at == '.')
		for (uint64_t unit = MILLION / 10; *++at >= '0' && *at <= '9' && unit; unit /= 10)
			*millionths += (uint64_t)(*at - '0') * unit;
	return skip_spaces(at);
}

/* 0 for an unknown unit. */
static nanos time_unit(const char *name)
{
	if (text_is(name, "us") || text_is(name, "µs"))
		return MICROSECOND;
	if (text_is(name, "ms"))
		return MILLISECOND;
	return text_is(name, "s") ? SECOND : 0;
}

bool text_read_time(const char *text, nanos most, nanos *time)
{
	uint64_t value;
	const char *unit = text_read_decimal(text, &value);
	nanos scale = unit ? time_unit(unit) : 0;

	if (!scale || value > most / scale * MILLION)
		return false;
	/* Two divisions make the million, so that the product cannot overflow. */
	*time = value * (scale / 1000) / 1000;
	return true;
}

bool text_read_share(const char *text, uint64_t *share)
{
	uint64_t value;
	const char *unit = text_read_decimal(text, &value);

	if (!unit || !text_is(unit, "%") || value > 100 * MILLION)
		return false;
	*share = (value << 32) / (100 * MILLION);
	return true;
}
