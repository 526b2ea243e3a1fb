/* Finds libcuda among the loaded libraries, and its functions by their versioned names. */
#include "memory/gpu/driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/loaded.h"

struct cuda cuda;

static void *library; /* atomic */
static bool forbidden;

struct search {
	unsigned long long loads; /* how many the process has had */
	char path[PATH_MAX];
};

/* The count at the last search that found nothing. Atomic. */
static unsigned long long searched_at;

static int look_at(struct dl_phdr_info *object, size_t size, void *argument)
{
	struct search *search = argument;

	(void)size;
	search->loads = object->dlpi_adds;
	if (search->loads == load_relaxed(&searched_at))
		return -1;
	if (strncmp(basename(object->dlpi_name), CUDA_DRIVER, strlen(CUDA_DRIVER)) != 0)
		return 0;
	snprintf(search->path, sizeof(search->path), "%s", object->dlpi_name);
	return 1;
}

static void *find(const char *symbol)
{
	void *function = dlsym(load_relaxed(&library), symbol);

	if (!function && !cuda.lacking)
		cuda.lacking = symbol;
	return function;
}

static void find_all(void)
{
#define X(field, symbol, parameters) cuda.field = find(symbol);
	FOR_EACH_CUDA_CALL(X)
#undef X
	/* The program must not find an error that is ours. */
	if (cuda.lacking)
		dlerror();
}

/* The handle is never closed, so the library stays even if the program closes its own. */
static NOINLINE bool open_library(void)
{
	struct search search;

	search.loads = 0;
	if (loaded_walk(look_at, &search) <= 0) {
		store_relaxed(&searched_at, search.loads);
		return false;
	}

	void *handle = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);

	if (handle)
		store_release(&library, handle);
	return handle;
}

bool cuda_is_loaded(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (forbidden || (!load_acquire(&library) && !open_library()))
		return false;
	pthread_once(&once, find_all);
	return cuda.pointer_attributes;
}

void cuda_forbid(void)
{
	forbidden = true;
}

bool cuda_is_forbidden(void)
{
	return forbidden;
}

const char *cuda_error(int result)
{
	const char *name = NULL;

	return !cuda.error_name(result, &name) && name ? name : "an unknown CUDA error";
}

/* For an address that it does not know, the driver succeeds and gives zeros. */
int cuda_describe(uint64_t address, struct cuda_pointer *pointer)
{
	static const int attributes[] = { POINTER_CONTEXT, POINTER_BUFFER_ID, POINTER_MEMORY_TYPE,
					  POINTER_IS_MANAGED, POINTER_DEVICE };
	void *values[] = { &pointer->context, &pointer->id, &pointer->type, &pointer->managed,
			   &pointer->device };

	*pointer = (struct cuda_pointer){ .context = NULL };

	int result = cuda.pointer_attributes(ARRAY_SIZE(attributes), attributes, values, address);

	if (result)
		*pointer = (struct cuda_pointer){ .context = NULL };
	return result;
}
