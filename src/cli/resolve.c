/* Reads a card's file, draws an instance's name, and looks up a group. */
#include "cli/resolve.h"

#include <grp.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "abi/devinfo.h"
#include "abi/settings.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/gpudirect.h"

/* Every process of the run reads the card anew, from any directory, and a pipe can be read only
 * once. */
static bool resolve_card(void)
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

/* It is turned off again, so that a later `urnic run` in the same job stays in the instance. */
static void resolve_isolation(void)
{
	char name[INSTANCE_NAME_MAX + 1];
	bool on;

	if (!text_read_switch(getenv("URNIC_ISOLATE") ?: "", &on) || !on)
		return;
	snprintf(name, sizeof(name), "job-%016" PRIx64, sys_random());
	setenv("URNIC_INSTANCE", name, 1);
	setenv("URNIC_ISOLATE", "0", 1);
}

static bool resolve_group(void)
{
	char text[256];

	snprintf(text, sizeof(text), "%s", getenv("URNIC_GROUP") ?: "");

	const char *name = text_trim(text);

	if (!name[strspn(name, "0123456789")])
		return true;

	const struct group *group = getgrnam(name);

	if (!group) {
		log_line(
			"--group (URNIC_GROUP) cannot be '%.60s': there is no such group; `id` lists yours",
			name);
		return false;
	}
	snprintf(text, sizeof(text), "%u", group->gr_gid);
	return !setenv("URNIC_GROUP", text, 1);
}

bool resolve_variables(void)
{
	resolve_isolation();
	return resolve_card() && resolve_group() && gpudirect_resolve();
}
