/* The allowance for libfabric's cache of regions: see base/allowances.h. */
#include <stdlib.h>

#include "abi/settings.h"
#include "base/allowances.h"
#include "base/log.h"
#include "shim/symbols.h"

/* libfabric reads its variables before its first call to us. */
static __attribute__((constructor)) void spare_blind_cache(void)
{
	if (ALLOW_RACES && library_is_loaded("libfabric.so") && library_is_loaded("libucm.so") &&
	    settings_get() && !strict)
		setenv(LIBFABRIC_MONITOR_VARIABLE, "disabled", 0);
}
