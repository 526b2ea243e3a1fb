/* A plugin that is linked to libcuda, and so brings it into a scope of its own. */
#include "gpu/standin/cuda.h"

int plugin_run(void);

/* The stand-in takes this even before cuInit(). A hook that had found no driver would fail. */
int plugin_run(void)
{
	return cuMemUnmap(CU_GRANULARITY, CU_GRANULARITY);
}
