/* Parses the text of --hostile. */
#include "fault/hostility.h"

#include <stdio.h>
#include <string.h>

#define SEPARATORS ", \t\r\n"
#define LISTED(constant, name) " " name
#define MAX_SHOWN 60

struct word {
	const char *text;
	size_t length;
};

static bool is(struct word word, const char *name)
{
	return word.length == strlen(name) && !strncasecmp(word.text, name, word.length);
}

static bool is_off(struct word word)
{
	return is(word, "0") || is(word, "off") || is(word, "no") || is(word, "false");
}

static bool is_on(struct word word)
{
	return is(word, "on") || is(word, "yes") || is(word, "true");
}

static bool read_seed(struct hostility *hostility, struct word word)
{
	size_t at = strncasecmp(word.text, "seed=", strlen("seed=")) ? 0 : strlen("seed=");

	if (hostility->has_seed || at == word.length)
		return false;
	for (; at < word.length; at++)
		if (word.text[at] < '0' || word.text[at] > '9' ||
		    __builtin_mul_overflow(hostility->seed, 10, &hostility->seed) ||
		    __builtin_add_overflow(hostility->seed, word.text[at] - '0', &hostility->seed))
			return false;
	hostility->has_seed = true;
	return true;
}

/* A bit for each liberty that the word stands for. */
static uint32_t liberties_named(struct word word)
{
	static const char *const names[LIBERTIES] = {
#define X(constant, name) name,
		FOR_EACH_LIBERTY(X)
#undef X
	};

	for (int liberty = 0; liberty < LIBERTIES; liberty++)
		if (is(word, names[liberty]))
			return 1U << liberty;
	return is(word, "all") ? ALL_LIBERTIES : 0;
}

static struct word next_word(const char **text)
{
	struct word word = { *text + strspn(*text, SEPARATORS) };

	word.length = strcspn(word.text, SEPARATORS);
	*text = word.text + word.length;
	return word;
}

bool hostility_parse(struct hostility *hostility, const char *text,
		     char problem[FAULT_PROBLEM_SIZE])
{
	struct word word = next_word(&text);
	uint32_t chosen = 0, left_out = 0;

	*hostility = (struct hostility){ 0 };
	if ((!word.length || is_off(word)) && !text[strspn(text, SEPARATORS)])
		return true;
	for (; word.length; word = next_word(&text)) {
		bool negated = !strncasecmp(word.text, "no-", strlen("no-"));
		size_t skipped = negated ? strlen("no-") : 0;
		uint32_t named = liberties_named(
			(struct word){ word.text + skipped, word.length - skipped });

		*(negated ? &left_out : &chosen) |= named;
		if (named || is_on(word) || read_seed(hostility, word))
			continue;
		snprintf(
			problem, FAULT_PROBLEM_SIZE,
			"--hostile (URNIC_HOSTILE) cannot have '%.*s': give one seed, such as 7, and any of these, or no-NAME to leave one out:" FOR_EACH_LIBERTY(
				LISTED),
			(int)MIN(word.length, MAX_SHOWN), word.text);
		return false;
	}
	hostility->liberties = (chosen ?: ALL_LIBERTIES) & ~left_out;
	return true;
}
