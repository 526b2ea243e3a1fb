/* Turns command-line options into the environment variables that the library reads. */
#include "cli/options.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/program.h"
#include "cli/resolve.h"

#define HELP_COLUMN 21

/* A bit for each setting that the command line has given. */
static uint64_t given;

void options_print(FILE *to)
{
	for (const struct setting *setting = all_settings; setting->option; setting++) {
		int used = fprintf(to, setting->implied ? "  --%s[=%s]" : "  --%s %s",
				   setting->option, setting->argument ?: "");

		fprintf(to, "%*s %s\n", MAX(HELP_COLUMN - used, 0), "", setting->help);
	}
}

/* The text lasts until the command ends. The array only keeps it from counting as a leak. */
static const char *joined(const char *first, const char *separator, const char *second)
{
	static char *texts[64];
	static size_t count;
	char **text = &texts[count++ % ARRAY_SIZE(texts)];

	if (asprintf(text, "%s%s%s", first, *first && *second ? separator : "", second) < 0)
		return second;
	return *text;
}

void set_joined(const char *variable, const char *first, const char *separator, const char *second)
{
	setenv(variable, joined(first, separator, second), 1);
}

static bool is_option(const char *word, const char *option)
{
	if (strncmp(word, "--", 2) != 0 || strncasecmp(word + 2, option, strlen(option)) != 0)
		return false;
	word += 2 + strlen(option);
	return *word == '=' || !word[strspn(word, SPACES)];
}

static const struct setting *find_setting(const char *word)
{
	for (const struct setting *setting = all_settings; setting->option; setting++)
		if (is_option(word, setting->option))
			return setting;
	return NULL;
}

static const struct own_option *find_own(const char *word, const struct own_option *own)
{
	for (; own && own->option; own++)
		if (is_option(word, own->option))
			return own;
	return NULL;
}

static bool was_given(const struct setting *setting)
{
	return given >> (setting - all_settings) & 1;
}

bool options_list_cards(char **words)
{
	for (; *words && strcmp(*words, "--") != 0; words++) {
		if (text_is(*words, "--card=list") ||
		    (text_is(*words, "--card") && words[1] && text_is(words[1], "list"))) {
			models_print(stdout);
			return true;
		}

		const struct setting *setting = find_setting(*words);

		if (!setting)
			break;
		words += setting->argument && !setting->implied && !strchr(*words, '=') && words[1];
	}
	return false;
}

/*
 * A shell splits "loss=1%, delay=2ms" in two. But a last comma may also come before the program, so
 * the next word must look like an item, or be the last before --.
 */
static bool continues_list(const char *value, char **next)
{
	if (value[strlen(value) - 1] != ',' || !*next || **next == '-')
		return false;
	return (*next)[strcspn(*next, "/=,")] == '=' || (*next)[strcspn(*next, "/,")] == ',' ||
	       (next[1] && text_is(next[1], "--"));
}

/*
 * The value of the option at *words, which moves on to the last word of it. `implied` stands for
 * one that is left out; without it, the next word is the value. Returns NULL after a line on
 * stderr.
 */
static const char *take_value(char ***words, const char *option, const char *argument,
			      const char *implied)
{
	char *text = strchr(**words, '=');

	if (!text && implied)
		return implied;
	if (text)
		text++;
	else if ((*words)[1] && strncmp((*words)[1], "--", 2) != 0)
		text = *++*words;

	const char *value = text ? text_trim(text) : "";

	if (!*value) {
		log_line("--%s needs a value: --%s%s%s", option, option, implied ? "=" : " ",
			 argument ?: "on|off");
		return NULL;
	}
	while (continues_list(value, *words + 1))
		value = joined(value, "", text_trim(*++*words));
	return value;
}

static const char *add_to_list(const char *list, const char *item)
{
	return joined(list, *list && list[strlen(list) - 1] == ',' ? "" : ",", item);
}

static bool take_setting(char ***words, const struct setting *setting)
{
	const char *value = take_value(words, setting->option, setting->argument,
				       setting->argument ? setting->implied : "1");

	if (!value)
		return false;
	/* In a variable, 0 turns a setting off. Here it is a seed like any other. */
	if (!strcmp(setting->option, "hostile") && !strcmp(value, "0"))
		value = "seed=0";
	/* The first use of an option replaces its variable, and later ones add to a list. */
	if (setting->repeats && was_given(setting))
		value = add_to_list(getenv(setting->variable) ?: "", value);
	setenv(setting->variable, value, 1);
	given |= 1ULL << (setting - all_settings);
	return true;
}

static bool take_own(char ***words, const struct own_option *own)
{
	const char *value =
		take_value(words, own->option, own->argument, own->argument ? NULL : "1");
	bool on = true;

	if (value && !own->argument && !text_read_switch(value, &on)) {
		log_line("--%s cannot be '%.60s': give it alone, or with on or off", own->option,
			 value);
		return false;
	}
	if (value && own->repeats && *own->value)
		value = add_to_list(*own->value, value);
	*own->value = on ? value : NULL;
	return value;
}

/* An option wins over the other one's variable. */
static bool choose_instance(void)
{
	bool isolates;

	if (!was_given(find_setting("--instance")))
		return true;
	if (was_given(find_setting("--isolate")) &&
	    text_read_switch(getenv("URNIC_ISOLATE") ?: "", &isolates) && isolates) {
		log_line(
			"--isolate makes a fresh instance, so it cannot go with --instance; drop one of them");
		return false;
	}
	if (getenv("URNIC_ISOLATE"))
		setenv("URNIC_ISOLATE", "0", 1);
	return true;
}

/* Likewise, or a variable could keep a job from ever failing. */
static void choose_check(void)
{
	bool checks;

	if (was_given(find_setting("--error-exitcode")) && !was_given(find_setting("--check")) &&
	    text_read_switch(getenv("URNIC_CHECK") ?: "", &checks) && !checks)
		unsetenv("URNIC_CHECK");
}

static bool has_separator(char **words)
{
	while (*words && !text_is(*words, "--"))
		words++;
	return *words;
}

/* As in "--check leak -- ./program". `word` is the last of an option. Says so on stderr. */
static bool precedes_stray_value(char **word)
{
	const char *next = word[1];
	bool on;

	if (!next || *next == '-' || !word[2])
		return false;
	/* These are programs too, and `true` would pass a job that has never run. */
	if (**word == '-' && !strchr(*word, '=') && text_read_switch(next, &on)) {
		log_line(
			"'%s' may be the value of %s or a program; write %s=%s, or put -- before it",
			next, *word, *word, next);
		return true;
	}
	if (strchr(next, '/') || !has_separator(word + 2) || program_exists(next))
		return false;
	log_line("'%s' is neither an option nor a program; join it to '%s' with = or a comma", next,
		 *word);
	return true;
}

char **options_take(char **words, const struct own_option *own)
{
	for (; *words && **words == '-'; words++) {
		if (text_is(*words, "--")) {
			words++;
			break;
		}

		const struct own_option *option = find_own(*words, own);
		const struct setting *setting = find_setting(*words);

		if (!option && !setting) {
			log_line("unknown option '%s'; `urnic --help` lists the options", *words);
			return NULL;
		}
		if (option ? !take_own(&words, option) : !take_setting(&words, setting))
			return NULL;
		if (precedes_stray_value(words))
			return NULL;
	}
	choose_check();
	return choose_instance() && resolve_variables() ? words : NULL;
}

static bool names_instance(const struct setting *setting)
{
	return setting &&
	       (!strcmp(setting->option, "instance") || !strcmp(setting->option, "group"));
}

bool options_pick(char **words, const struct own_option *own)
{
	char **rest = words;

	for (; *words; words++) {
		const struct own_option *option = find_own(*words, own);
		const struct setting *setting = find_setting(*words);

		if (!option && !names_instance(setting))
			*rest++ = text_trim(*words);
		else if (option ? !take_own(&words, option) : !take_setting(&words, setting))
			return false;
	}
	*rest = NULL;
	/* Devices that no program has open still need their names. */
	for (const struct setting *setting = all_settings; setting->option; setting++)
		if (!names_instance(setting) && setting != find_setting("--name") &&
		    setting != find_setting("--devices") && setting != find_setting("--mlx5dv") &&
		    setting != find_setting("--gpudirect"))
			unsetenv(setting->variable);
	return resolve_variables() && options_settings();
}

const struct settings *options_settings(void)
{
	const struct settings *settings = settings_get();

	log_to_file(NULL);
	return settings;
}
