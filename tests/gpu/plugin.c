/* A plugin that is linked to libcuda, and so brings it into a scope of its own. */
#include "gpu/standin/cuda.h"

int plugin_run(void);

int plugin_run(void)
{
	uint64_t address = 0;

	return cuInit(0)
		       ?: cuCtxCreate_v2(&(struct cu_context *){ NULL }, 0, 0)
		       ?: cuMemAlloc_v2(&address, 1)
		       ?: cuMemFree_v2(address);
}
