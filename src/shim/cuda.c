/*
 * A program comes by a function of libcuda's in three ways. It asks dlsym(), or cuGetProcAddress()
 * as CUDA's runtime does, and gets a hook. Or it is linked to it, and gets the hook when it
 * registers GPU memory. A hook goes on to the driver's function, which UCX may have patched.
 */
#include "shim/cuda.h"

#include "device/gpu.h"
#include "device/gpu_calls.h"
#include "shim/imports.h"
#include "shim/symbols.h"

/* X(symbol, what comes first, parameters, arguments...). The runtime asks for old versions. */
#define FOR_EACH_TEARDOWN(X)                                                                     \
	X(cuMemFree_v2, gpu_before_free, (uint64_t address), address)                            \
	X(cuMemUnmap, gpu_before_unmap, (uint64_t address, size_t size), address, size)          \
	X(cuMemFreeAsync, gpu_before_async_free, (uint64_t address, void *stream), address,      \
	  stream)                                                                                \
	X(cuMemFreeAsync_ptsz, gpu_before_async_free, (uint64_t address, void *stream), address, \
	  stream)                                                                                \
	X(cuIpcCloseMemHandle, gpu_before_close, (uint64_t address), address)                    \
	X(cuModuleUnload, gpu_before_unload, (void *module), module)                             \
	X(cuLibraryUnload, gpu_before_unload, (void *library), library)                          \
	X(cuCtxDestroy_v2, gpu_before_destroy, (void *context), context)                         \
	X(cuDevicePrimaryCtxReset, gpu_before_reset, (int device), device)                       \
	X(cuDevicePrimaryCtxReset_v2, gpu_before_reset, (int device), device)                    \
	X(cuDevicePrimaryCtxRelease, gpu_before_release, (int device), device)                   \
	X(cuDevicePrimaryCtxRelease_v2, gpu_before_release, (int device), device)

#define FOR_EACH_LOOKUP(X)                                                                         \
	X(cuGetProcAddress, , (const char *name, void **found, int version, uint64_t flags), name, \
	  found, version, flags)                                                                   \
	X(cuGetProcAddress_v2, ,                                                                   \
	  (const char *name, void **found, int version, uint64_t flags, int *status), name, found, \
	  version, flags, status)

#define FOR_EACH_HOOK(X) FOR_EACH_TEARDOWN(X) FOR_EACH_LOOKUP(X)

/* NOLINTBEGIN(bugprone-macro-parentheses) */

/* The driver's own functions. Atomic. */
#define X(symbol, ...) static void *driver_##symbol;
FOR_EACH_HOOK(X)
#undef X

#define DRIVER(symbol) ((__typeof__(hook_##symbol) *)load_acquire(&driver_##symbol))

#define X(symbol, before, parameters, ...)                 \
	static int hook_##symbol parameters                \
	{                                                  \
		struct gpu_call call = { .frees = false }; \
                                                           \
		before(&call, __VA_ARGS__);                \
                                                           \
		int result = DRIVER(symbol)(__VA_ARGS__);  \
                                                           \
		gpu_after(&call);                          \
		return result;                             \
	}
FOR_EACH_TEARDOWN(X)
#undef X

static int give_hook(int result, const char *name, void **found)
{
	void *hook = !result && name && found ? cuda_hook_for(name, *found) : NULL;

	if (hook)
		*found = hook;
	return result;
}

#define X(symbol, unused, parameters, ...)                                  \
	static int hook_##symbol parameters                                 \
	{                                                                   \
		return give_hook(DRIVER(symbol)(__VA_ARGS__), name, found); \
	}
FOR_EACH_LOOKUP(X)
#undef X

/* NOLINTEND(bugprone-macro-parentheses) */

static const struct hook {
	const char *symbol;
	void *entry, **driver;
} hooks[] = {
#define X(name, ...) { .symbol = #name, .entry = hook_##name, .driver = &driver_##name },
	FOR_EACH_HOOK(X)
#undef X
};

/* cuGetProcAddress() takes a name without its version. */
bool cuda_may_hook(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++)
		if (begins_with(hooks[i].symbol, name))
			return true;
	return false;
}

/* Of two drivers that are loaded at once, only the first gets the hook. */
void *cuda_hook_for(const char *name, void *function)
{
	for (const struct hook *hook = hooks; hook < hooks + ARRAY_SIZE(hooks); hook++) {
		if (!begins_with(hook->symbol, name) ||
		    !library_defines(CUDA_DRIVER, hook->symbol, function))
			continue;

		void *known = load_acquire(hook->driver);

		if (known != function && library_defines(CUDA_DRIVER, hook->symbol, known))
			return NULL;
		store_release(hook->driver, function);
		return hook->entry;
	}
	return NULL;
}

void gpu_hook_linked_calls(void)
{
	static struct redirection redirection = { .may_hook = cuda_may_hook,
						  .hook_for = cuda_hook_for };

	redirect_imports(&redirection);
}
