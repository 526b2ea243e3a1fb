/* Turns command-line options into the environment variables that the library reads. */
#include "cli/options.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "abi/devinfo.h"
#include "abi/settings.h"
#include "base/log.h"

#define HELP_COLUMN 21

void options_print(FILE *to)
{
	for (const struct setting *setting = all_settings; setting->option; setting++) {
		int used = fprintf(to, setting->implied ? "  --%s[=%s]" : "  --%s %s",
				   setting->option, setting->argument ?: "");

		fprintf(to, "%*s %s\n", MAX(HELP_COLUMN - used, 0), "", setting->help);
	}
}

void set_joined(const char *variable, const char *first, const char *separator, const char *second)
{
	char *value;

	if (asprintf(&value, "%s%s%s", first, *first && *second ? separator : "", second) < 0)
		return;
	setenv(variable, value, 1);
	free(value);
}

static const struct setting *find_setting(const char *word)
{
	size_t length = strcspn(word, "=");

	for (const struct setting *setting = all_settings; setting->option; setting++)
		if (!strncmp(word, "--", 2) && strlen(setting->option) == length - 2 &&
		    !strncmp(word + 2, setting->option, length - 2))
			return setting;
	return NULL;
}

bool options_list_cards(char **words)
{
	for (; *words && strcmp(*words, "--") != 0; words++) {
		if (!strcasecmp(*words, "--card=list") ||
		    (!strcmp(*words, "--card") && words[1] && !strcasecmp(words[1], "list"))) {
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

/* Every process of the run reads the card anew, from any directory, and a pipe can be read only
 * once. */
static bool settle_card(void)
{
	const char *value = getenv("URNIC_CARD");
	char text[MAX(DEVINFO_EXTRACT_SIZE, PATH_MAX)];
	struct stat status;

	if (!value || model_init_named(&(struct model){ 0 }, value) || stat(value, &status))
		return true;

	const char *problem = S_ISREG(status.st_mode) && realpath(value, text)
				      ? NULL
				      : devinfo_extract(value, text);

	if (problem)
		log_line("--card (URNIC_CARD) cannot be '%.200s': %s", value, problem);
	else
		setenv("URNIC_CARD", text, 1);
	return !problem;
}

char **options_take(char **words)
{
	uint32_t seen = 0;

	for (; *words && **words == '-'; words++) {
		if (!strcmp(*words, "--")) {
			words++;
			break;
		}

		const struct setting *setting = find_setting(*words);
		const char *equals = strchr(*words, '=');

		if (!setting || (equals && !setting->argument)) {
			log_line("unknown option '%s'; `urnic --help` lists the options", *words);
			return NULL;
		}

		const char *value = "1";
		uint32_t bit = 1U << (setting - all_settings);

		if (setting->argument)
			value = equals ? equals + 1 : setting->implied ?: *++words;
		/* In a variable, 0 turns a setting off. Here it is a seed like any other. */
		if (!strcmp(*words, "--hostile=0"))
			value = "seed=0";
		if (!value || !*value || !strcmp(value, "--")) {
			log_line("--%s needs a value: --%s %s", setting->option, setting->option,
				 setting->argument);
			return NULL;
		}
		/*
		 * The first use of an option replaces its variable, and later ones add to a list.
		 */
		if (setting->repeats && seen & bit)
			set_joined(setting->variable, getenv(setting->variable) ?: "", ",", value);
		else
			setenv(setting->variable, value, 1);
		seen |= bit;
	}
	return settle_card() ? words : NULL;
}
