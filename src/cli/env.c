/* `urnic env`: the variables that `run` would set, in the words of a shell or of a CI service. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sandbox.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/gpudirect.h"
#include "cli/launch.h"
#include "cli/options.h"

/* Each character of `special` gets `escape` before it, and `resume` after. */
static const struct format {
	const char *name, *alias;
	const char *start, *middle, *end; /* around the variable's name and its value */
	const char *special, *escape, *resume;
	bool takes_newlines;
} formats[] = {
	{ "sh", "bash", "export ", "='", "'", "'", "'\\", "'", true },
	{ "fish", "fish", "set -gx ", " '", "';", "'\\", "\\", "", true },
	{ "csh", "tcsh", "setenv ", " '", "';", "'!", "'\\", "'", false },
	{ "github", "github", "", "=", "", "", "", "", false },
};

static const struct format *find_format(const char *name)
{
	for (const struct format *format = formats; format < formats + ARRAY_SIZE(formats);
	     format++)
		if (text_is(name, format->name) || text_is(name, format->alias))
			return format;
	log_line("--format cannot be '%.60s': give sh, fish, csh or github", name);
	return NULL;
}

static bool fits(const struct format *format, const char *variable)
{
	if (format->takes_newlines || !strchr(getenv(variable) ?: "", '\n'))
		return true;
	log_line("%s has a line break, which --format %s cannot carry", variable, format->name);
	return false;
}

static bool print(const struct format *format, const char *variable)
{
	const char *value = getenv(variable);

	if (!value)
		return true;
	printf("%s%s%s", format->start, variable, format->middle);
	for (; *value; value++)
		if (strchr(format->special, *value))
			printf("%s%c%s", format->escape, *value, format->resume);
		else
			putchar(*value);
	return puts(format->end) >= 0;
}

static bool each_variable(const struct format *format,
			  bool (*visit)(const struct format *format, const char *variable))
{
	static const char *const others[] = { "LD_PRELOAD", "ASAN_OPTIONS", "TSAN_OPTIONS",
					      COPIES_VARIABLE };
	bool ok = true;

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		ok = ok && visit(format, others[i]);
	for (size_t i = 0; settings_get()->gpudirect && gpudirect_variables[i]; i++)
		ok = ok && visit(format, gpudirect_variables[i]);
	for (const struct setting *setting = all_settings; setting->option; setting++)
		ok = ok && visit(format, setting->variable);
	return ok;
}

int command_env(char **arguments)
{
	const char *name = "sh";
	char **rest = options_take(
		arguments,
		(struct own_option[]){ { "format", "sh|fish|csh|github", &name }, { 0 } });
	const struct format *format = rest ? find_format(name) : NULL;

	if (format && *rest)
		log_line(
			"`urnic env` takes no program, but got '%s'; use `urnic run`, or eval \"$(urnic env)\"",
			*rest);

	int status = !format || *rest ? EXIT_USAGE : launch_prepare(true);

	if (status)
		return status;
	return each_variable(format, fits) && each_variable(format, print) ? EXIT_SUCCESS
									   : EXIT_FAILURE;
}
