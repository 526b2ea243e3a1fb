/* Looks among the host's Unix sockets for the agents of other instances. */
#include "client/strangers.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "client/session.h"

#define REFUSED "nothing listens on that port among this instance's programs, but "

static void mention(const struct instance *own, const struct instance *other)
{
	const char *option = *other->name ? " --instance " : "";

	if (other->group != NO_GROUP && other->group != own->group)
		say_once(
			REFUSED
			"group %u has an agent here too; a member reaches its programs with --group %u%s%s",
			other->group, other->group, option, other->name);
	else if (other->group == NO_GROUP && other->user != geteuid())
		say_once(
			REFUSED
			"user %u has an agent here too; to reach another user's programs, give both ends --group GROUP",
			other->user);
	else if (other->group != own->group || strcmp(other->name, own->name) != 0)
		explain(REFUSED "your instance '%s' is running too",
			*other->name ? other->name : "(default)");
}

void strangers_mention(void)
{
	FILE *sockets = fopen("/proc/thread-self/net/unix", "re");
	struct instance own = session_instance(), other, last = own;
	char line[256];

	while (sockets && fgets(line, sizeof(line), sockets)) {
		/* An agent's name is there again for each of its clients. */
		if (!instance_of_address(strchrnul(line, '@'), &other) ||
		    (other.user == last.user && other.group == last.group &&
		     !strcmp(other.name, last.name)))
			continue;
		mention(&own, &other);
		last = other;
	}
	if (sockets)
		fclose(sockets);
}
