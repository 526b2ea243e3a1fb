/*
 * A program comes by a function of libcuda's in three ways: it is linked to it, or it asks dlsym(),
 * or it asks cuGetProcAddress(), as CUDA's runtime does. Each leads to a hook here, which goes on
 * to the function that the program would have had. UCX patches that one, and so still hears of a
 * free.
 */
#include "shim/cuda.h"

#include "device/gpu_calls.h"
#include "memory/gpu/driver.h"
#include "shim/symbols.h"

/* X(symbol, what comes first, parameters, arguments...). CUDA's runtime asks for old versions too.
 */
#define FOR_EACH_TEARDOWN(X)                                                            \
	X(cuMemFree_v2, gpu_before_free, (uint64_t address), address)                   \
	X(cuMemUnmap, gpu_before_unmap, (uint64_t address, size_t size), address, size) \
	X(cuCtxDestroy_v2, gpu_before_destroy, (void *context), context)                \
	X(cuDevicePrimaryCtxReset, gpu_before_reset, (int device), device)              \
	X(cuDevicePrimaryCtxReset_v2, gpu_before_reset, (int device), device)           \
	X(cuDevicePrimaryCtxRelease, gpu_before_release, (int device), device)          \
	X(cuDevicePrimaryCtxRelease_v2, gpu_before_release, (int device), device)

#define FOR_EACH_LOOKUP(X)                                                                         \
	X(cuGetProcAddress, , (const char *name, void **found, int version, uint64_t flags), name, \
	  found, version, flags)                                                                   \
	X(cuGetProcAddress_v2, ,                                                                   \
	  (const char *name, void **found, int version, uint64_t flags, int *status), name, found, \
	  version, flags, status)

#define FOR_EACH_HOOK(X) FOR_EACH_TEARDOWN(X) FOR_EACH_LOOKUP(X)

/* The definition that one of our exports hides. The loader's lock covers it. */
struct next {
	const char *symbol;
	void *function;
	unsigned long long unloads; /* the process's count when it was found */
};

struct search {
	struct next *next;
	void *function;
};

/* RTLD_NEXT would miss a libcuda that came with a plugin. No library is unloaded during this. */
static int search_next(struct dl_phdr_info *first, size_t size, void *argument)
{
	struct search *search = argument;
	struct next *next = search->next;

	(void)size;
	if (next->unloads != first->dlpi_subs)
		next->function = NULL;
	next->unloads = first->dlpi_subs;
	for (const struct link_map *at = own_object()->l_next; at && !next->function;
	     at = at->l_next)
		next->function = object_function(at, next->symbol, NULL);
	search->function = next->function;
	return 1;
}

static void *find_next(struct next *next)
{
	struct search search = { .next = next };

	/* Its first call takes a lock of the loader's that comes before the other. */
	own_object();
	dl_iterate_phdr(search_next, &search);
	return search.function;
}

/*
 * NOLINTBEGIN(bugprone-macro-parentheses)
 *
 * The export has a hidden version, and the first of liburnic.map. A reference with no version binds
 * to that, but neither dlsym() nor a linker sees it. So no program takes us for CUDA.
 */
#define ENTRIES(name, parameters, ...)                                                       \
	static void *driver_##name; /* atomic */                                             \
	static int found_##name parameters                                                   \
	{                                                                                    \
		return call_##name(load_relaxed(&driver_##name), __VA_ARGS__);               \
	}                                                                                    \
	int linked_##name parameters;                                                        \
	__asm__(".symver linked_" #name ", " #name "@URNIC_CUDA, remove");                   \
	EXPORT int linked_##name parameters                                                  \
	{                                                                                    \
		static struct next next = { .symbol = #name };                               \
		void *function = find_next(&next);                                           \
                                                                                             \
		return function ? call_##name(function, __VA_ARGS__) : CUDA_NOT_INITIALIZED; \
	}

#define UNWRAP(...) __VA_ARGS__

#define X(name, before, parameters, ...)                                     \
	static int call_##name(int(*function) parameters, UNWRAP parameters) \
	{                                                                    \
		struct gpu_call call = { .frees = false };                   \
                                                                             \
		before(&call, __VA_ARGS__);                                  \
                                                                             \
		int result = function(__VA_ARGS__);                          \
                                                                             \
		gpu_after(&call);                                            \
		return result;                                               \
	}                                                                    \
	ENTRIES(name, parameters, __VA_ARGS__)
FOR_EACH_TEARDOWN(X)
#undef X

static int give_hook(int result, const char *name, void **found)
{
	void *hook = !result && name && found ? cuda_hook_for(name, *found) : NULL;

	if (hook)
		*found = hook;
	return result;
}

#define X(symbol, unused, parameters, ...)                                     \
	static int call_##symbol(int(*function) parameters, UNWRAP parameters) \
	{                                                                      \
		return give_hook(function(__VA_ARGS__), name, found);          \
	}                                                                      \
	ENTRIES(symbol, parameters, __VA_ARGS__)
FOR_EACH_LOOKUP(X)
#undef X
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct hook {
	const char *symbol;
	void *entry, **driver;
} hooks[] = {
#define X(name, ...) { .symbol = #name, .entry = found_##name, .driver = &driver_##name },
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

void *cuda_hook_for(const char *name, void *function)
{
	const struct link_map *object = cuda_may_hook(name) ? object_at(function) : NULL;

	if (!object || !object_names(object, DT_SONAME, "libcuda.so"))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++) {
		if (object_function(object, hooks[i].symbol, NULL) == function) {
			store_relaxed(hooks[i].driver, function);
			return hooks[i].entry;
		}
	}
	return NULL;
}
