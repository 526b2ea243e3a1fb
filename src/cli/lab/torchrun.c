/* Reads torchrun's options, each of which also has a variable that begins with PET_. */
#include "cli/lab/torchrun.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* The words behind `torchrun` or `python -m torch.distributed.run`, or NULL. */
static char **options_of(char **command)
{
	if (!*command)
		return NULL;
	if (!strcmp(basename(*command), "torchrun"))
		return command + 1;
	if (strncmp(basename(*command), "python", strlen("python")) != 0)
		return NULL;
	for (char **word = command + 1; *word && **word == '-' && word[1]; word++)
		if (!strcmp(*word, "-m"))
			return strcmp(word[1], "torch.distributed.run") ? NULL : word + 2;
	return NULL;
}

/* Each option may be spelt with dashes or with underscores. */
static bool is_option(const char *word, const char *name)
{
	for (; *name; word++, name++)
		if (*word != *name && !(*word == '_' && *name == '-'))
			return false;
	return !*word || *word == '=';
}

static bool takes_value(const char *word)
{
	static const char *const switches[] = {
		"--standalone", "-m",	      "--module",
		"--no-python",	"--run-path", "--virtual-local-rank"
	};

	for (size_t i = 0; i < ARRAY_SIZE(switches); i++)
		if (is_option(word, switches[i]))
			return false;
	return !strchr(word, '=');
}

/* NULL if it is not given. What follows the script's name is the script's. */
static const char *value_of(char **words, const char *name, const char *variable)
{
	for (; words && *words && **words == '-'; words += 1 + (takes_value(*words) && words[1]))
		if (is_option(*words, name))
			return strchr(*words, '=')   ? strchr(*words, '=') + 1
			       : takes_value(*words) ? words[1]
						     : "";
	return getenv(variable);
}

uint32_t torchrun_hosts(char **command, uint32_t lab_hosts)
{
	char **options = options_of(command);

	if (!options || !*options || value_of(options, "--standalone", "PET_STANDALONE") ||
	    value_of(options, "--node-rank", "PET_NODE_RANK") || is_option(*options, "--help") ||
	    is_option(*options, "-h"))
		return 1;

	const char *nodes = value_of(options, "--nnodes", "PET_NNODES");
	char text[32];
	long least, most;

	if (!nodes)
		return lab_hosts;
	snprintf(text, sizeof(text), "%s", nodes);

	char *rest = text, *first = strsep(&rest, ":");

	/* torchrun says what is wrong with it. */
	if (!text_read_number(first, 1, INT_MAX, &least) ||
	    !text_read_number(rest ? rest : first, least, INT_MAX, &most))
		return 1;
	return (uint32_t)CLAMP((long)lab_hosts, least, most);
}

static void set_number(const char *variable, uint32_t number, bool replaces)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", number);
	setenv(variable, text, replaces);
}

void torchrun_give_rank(char **command, uint32_t host, uint32_t hosts)
{
	const char *backend = value_of(options_of(command), "--rdzv-backend", "PET_RDZV_BACKEND");

	set_number("PET_NNODES", hosts, false);
	set_number("PET_NODE_RANK", host - 1, true);
	setenv("PET_MASTER_ADDR", "node1", 0);
	/* The static rendezvous would take it in the place of --master-port. */
	if (backend && strcmp(backend, "static") != 0)
		setenv("PET_RDZV_ENDPOINT", "node1", 0);
}
