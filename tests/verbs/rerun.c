#include "rerun.h"

#include <regex.h>
#include <stdio.h>
#include <sys/wait.h>

char printed[65536];

/* urnic ends a line with its host, program and pid, which tests/jobs/findings.sh looks at. */
static void remove_signatures(char *text)
{
	regex_t signature;
	regmatch_t match;

	assert_ok(regcomp(&signature, " \\[[^][]*, pid [0-9]+\\]$", REG_EXTENDED | REG_NEWLINE));
	for (; !regexec(&signature, text, 1, &match, 0); text += match.rm_so)
		memmove(text + match.rm_so, text + match.rm_eo, strlen(text + match.rm_eo) + 1);
	regfree(&signature);
}

static int run(const char *command)
{
	FILE *output = popen(command, "r");

	assert_non_null(output);
	printed[fread(printed, 1, sizeof(printed) - 1, output)] = '\0';
	while (getc(output) != EOF)
		;
	remove_signatures(printed);

	int status = pclose(output);

	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

bool rerun_with(const char *setting)
{
	char command[1000];

	if (getenv("TEST_RERUN"))
		return true;
	snprintf(command, sizeof(command), "TEST_RERUN=1 %s /proc/%d/exe %s 2>&1 >/dev/null",
		 setting, getpid(), current_test);
	if (run(command) || !strstr(printed, "1 test(s)"))
		fail_msg("with %s:\n%s", setting, printed);
	return false;
}

void expect_line(const char *pattern)
{
	regex_t compiled;

	assert_ok(regcomp(&compiled, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB));

	bool found = !regexec(&compiled, printed, 0, NULL, 0);

	regfree(&compiled);
	if (!found)
		fail_msg("no line matches '%s' in:\n%s", pattern, printed);
}

int urnic(const char *format, ...)
{
	char words[200], command[1000];
	va_list args;

	va_start(args, format);
	vsnprintf(words, sizeof(words), format, args);
	va_end(args);
	snprintf(command, sizeof(command), "\"$TEST_URNIC\" %s 2>&1", words);
	return run(command);
}
