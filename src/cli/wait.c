/* `urnic wait`: returns when a program listens on a port. */
#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/lab/door.h"
#include "cli/lab/hosts.h"
#include "cli/options.h"
#include "cli/survey.h"
#include "cli/timeout.h"

#define DEFAULT_TIMEOUT "30s"
#define PERIOD (10 * MILLISECOND)
/* A look into a lab from outside costs more. */
#define PERIODS_PER_LAB_LOOK 10
#define ANY_PORT 0

struct wanted {
	long port;
	uint32_t host; /* 0 for any */
	bool tcp;      /* a socket of the kernel's, and not an rdma_cm id */
};

static bool table_has_listener(const char *path, long port)
{
	FILE *table = fopen(path, "re");
	char line[256], local[8], state[4];
	bool found = false;

	while (table && !found && fgets(line, sizeof(line), table))
		found = sscanf(line, "%*s %*[0-9A-F]:%7s %*s %3s", local, state) == 2 &&
			strtol(state, NULL, 16) == TCP_LISTEN &&
			(port == ANY_PORT || strtol(local, NULL, 16) == port);
	if (table)
		fclose(table);
	return found;
}

static bool has_listener(const struct snapshot *snapshot, long port)
{
	for (uint32_t i = 0; i < snapshot->id_count; i++)
		if (snapshot->ids[i].id.state == LISTED_ID_LISTEN &&
		    (port == ANY_PORT || snapshot->ids[i].id.source.port == port))
			return true;
	return false;
}

/* Returns false after a line on stderr. */
static bool look(struct wanted wanted, bool *found)
{
	struct survey survey;
	bool ok = survey_take(&survey, wanted.host);

	*found = false;
	for_each_host(host, &survey) {
		if (wanted.tcp) {
			ok = ok && (!lab || host_enter_network(host->number));
			*found |= table_has_listener("/proc/self/net/tcp", wanted.port) ||
				  table_has_listener("/proc/self/net/tcp6", wanted.port);
		} else {
			ok = ok && snapshot_list_ids(&host->snapshot);
			*found |= has_listener(&host->snapshot, wanted.port);
		}
	}
	survey_free(&survey);
	return ok;
}

static bool look_into_lab(struct wanted wanted, const char *port)
{
	return door_try((char *[]){ "wait", "--timeout=0", "--port", (char *)port,
				    wanted.tcp ? "--tcp" : NULL, NULL });
}

static void give_up(struct wanted wanted, const char *port, const char *timeout)
{
	const char *hint = "";
	bool other_kind;

	wanted.tcp = !wanted.tcp;
	if (wanted.port != ANY_PORT && look(wanted, &other_kind) && other_kind)
		hint = wanted.tcp ? "; a TCP socket does, and --tcp waits for that"
				  : "; an rdma_cm id does, so leave out --tcp";
	log_line("nothing listens on port %s after %s%s", port, timeout, hint);
	door_hint();
}

static bool read_words(char **rest, const char *port, const char *timeout, struct wanted *wanted,
		       nanos *limit)
{
	if (*rest)
		log_line("`urnic wait` takes --port, --tcp, --timeout and --host, but not '%s'",
			 *rest);
	else if (!port)
		log_line("`urnic wait` needs a port: --port N");
	else if (!text_is(port, "any") && !text_read_number(port, 1, UINT16_MAX, &wanted->port))
		log_line("--port cannot be '%.60s': give a number from 1 to 65535, or any", port);
	else
		return timeout_read(timeout, limit);
	return false;
}

int command_wait(char **arguments)
{
	const char *port = NULL, *timeout = DEFAULT_TIMEOUT, *tcp = NULL, *host = NULL;
	const struct own_option own[] = { { "port", "N", &port },
					  { "timeout", "TIME", &timeout },
					  { "tcp", NULL, &tcp },
					  { "host", "HOST", &host },
					  { 0 } };
	struct wanted wanted = { ANY_PORT };
	nanos began = sys_now(), limit;
	bool found;

	if (!options_pick(arguments, own) ||
	    !read_words(arguments, port, timeout, &wanted, &limit) ||
	    !survey_choose(host, &wanted.host))
		return EXIT_USAGE;
	wanted.tcp = tcp;
	for (uint32_t round = 1; look(wanted, &found); round++, sys_sleep(PERIOD)) {
		bool is_last = sys_now() - began >= limit;

		if (found ||
		    ((is_last || round % PERIODS_PER_LAB_LOOK == 0) && look_into_lab(wanted, port)))
			return EXIT_SUCCESS;
		if (is_last) {
			give_up(wanted, port, timeout);
			break;
		}
	}
	return EXIT_FAILURE;
}
