/* The allowance for libfabric's cache of regions: see base/allowances.h. */
#include <stdlib.h>

#include "abi/settings.h"
#include "base/allowances.h"
#include "base/log.h"
#include "shim/symbols.h"

static bool is_loaded(const char *library)
{
	for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next)
		if (object_names(object, DT_SONAME, library))
			return true;
	return false;
}

/* libfabric reads its variables before its first call to us. */
static __attribute__((constructor)) void spare_blind_cache(void)
{
	if (ALLOW_RACES && is_loaded("libfabric.so") && is_loaded("libucm.so") && settings_get() &&
	    !strict)
		setenv(LIBFABRIC_MONITOR_VARIABLE, "disabled", 0);
}
