/* A plugin that calls libcuda, and binds lazily. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#include "gpu/standin/cuda.h"

#define FORWARD(name, parameters, ...)    \
	int plugin_##name parameters;     \
	int plugin_##name parameters      \
	{                                 \
		return name(__VA_ARGS__); \
	}

FORWARD(cuMemFree_v2, (uint64_t address), address)
FORWARD(cuMemUnmap, (uint64_t address, size_t size), address, size)
FORWARD(cuMemFreeAsync, (uint64_t address, struct cu_stream *stream), address, stream)
FORWARD(cuMemFreeAsync_ptsz, (uint64_t address, struct cu_stream *stream), address, stream)
FORWARD(cuIpcCloseMemHandle, (uint64_t address), address)
FORWARD(cuModuleUnload, (void *module), module)
FORWARD(cuLibraryUnload, (void *library), library)
FORWARD(cuCtxDestroy_v2, (struct cu_context * context), context)
FORWARD(cuDevicePrimaryCtxReset_v2, (int device), device)
FORWARD(cuDevicePrimaryCtxRelease_v2, (int device), device)

void plugin_find(void *handle, const char *name, void **function);

void plugin_find(void *handle, const char *name, void **function)
{
	*function = dlsym(handle, name);
}

void plugin_register(struct ibv_pd *pd, uint64_t address, size_t size, struct ibv_mr **mr);

void plugin_register(struct ibv_pd *pd, uint64_t address, size_t size, struct ibv_mr **mr)
{
	*mr = ibv_reg_mr(pd, (void *)address, size, IBV_ACCESS_LOCAL_WRITE);
}

void in_plugins_constructor(void) __attribute__((weak));

static __attribute__((constructor)) void construct(void)
{
	static int count;

	if (count++)
		abort();
	if (in_plugins_constructor)
		in_plugins_constructor();
}

/* If a hook opened this library now, the loader would construct it again. */
static __attribute__((destructor)) void destruct(void)
{
	if (dlsym(RTLD_DEFAULT, "cuMemFree"))
		abort();
}
