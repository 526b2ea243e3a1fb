/*
 * The hooks on dlsym() and dlvsym(). A program loads whichever libibverbs it would without us, but
 * a lookup that would find a verb there finds ours. With --mlx5dv, the same holds for libmlx5.
 * A few functions of libcuda's get a hook too.
 *
 * Any other lookup is passed on by a jump, because RTLD_NEXT and RTLD_DEFAULT find their caller by
 * the return address. The build makes sure of that. Sanitizers come here before they are ready, so
 * that way calls nothing that they intercept.
 */
#include <dlfcn.h>

#include "abi/settings.h"
#include "shim/cuda.h"
#include "shim/imports.h"
#include "shim/symbols.h"

#define HOOK EXPORT __attribute__((no_profile_instrument_function))

DECLARE_HIDDEN(dlsym);
DECLARE_HIDDEN(dlvsym);

static void *look_up(void *handle, const char *name, const char *version)
{
	return version ? HIDDEN(dlvsym)(handle, name, version) : HIDDEN(dlsym)(handle, name);
}

/* By the stem of its name, since Python's wheels carry copies with a hash in theirs. */
static bool is_named(const char *library, const struct link_map *object)
{
	return object && object_names(object, DT_SONAME, library);
}

static bool is_in(const char *library, const void *address)
{
	return address && is_named(library, object_at(address));
}

static bool is_direct_verb(const char *name)
{
	return begins_with(name + (*name == '_') + begins_with(name, "__"), "mlx5dv_");
}

static bool comes_before_us(const struct link_map *object)
{
	for (const struct link_map *at = own_object()->l_prev; at; at = at->l_prev)
		if (at == object)
			return true;
	return false;
}

/* Whether the lookup of a verb that we define would end in rdma-core. */
static bool misses_us(void *handle, const char *name, const char *version, const void *caller)
{
	/* From before us, RTLD_NEXT leads here by itself, through any tracer on the way. */
	if (handle == RTLD_NEXT)
		return !comes_before_us(object_at(caller));

	/* If the library is too old for the verb, another shows whether the handle has one. */
	const char *oldest = is_direct_verb(name) ? "mlx5dv_query_device" : "ibv_get_device_list";

	return is_in(is_direct_verb(name) ? "libmlx5" : "libibverbs",
		     look_up(handle, name, version) ?: look_up(handle, oldest, NULL));
}

/*
 * Code that links or opens liburnic.so in place of libibverbs also finds what we do not define,
 * such as ibv_wc_status_str(). Only then do we load a libibverbs, unless there is one already.
 */
static void *borrow(void *handle, const char *name, const char *version, const void *caller)
{
	const struct link_map *object = handle;

	if (handle == RTLD_DEFAULT || handle == RTLD_NEXT) {
		object = object_at(caller);
		handle = RTLD_DEFAULT;
	}
	if (!object ||
	    (object != own_object() && !object_names(object, DT_NEEDED, "liburnic.so")) ||
	    look_up(handle, name, version))
		return NULL;

	void *library = dlopen("libibverbs.so.1", RTLD_LAZY);

	return library ? look_up(library, name, version) : NULL;
}

/*
 * A tool that wraps a function asks for RTLD_NEXT, and UCX patches what it finds. They get the
 * driver's own. So do we, and the driver.
 */
static void *hook_cuda(void *handle, const char *name, const void *caller)
{
	if (handle == RTLD_NEXT)
		return NULL;

	const struct link_map *object = object_at(caller);

	if (object == own_object() || is_named(CUDA_DRIVER, object) || is_named("libucm", object))
		return NULL;

	void *function = look_up(handle, name, NULL);

	/* A plugin's default scope also has the libraries that came with it, and ours does not. */
	if (!function && handle == RTLD_DEFAULT && object &&
	    object_names(object, DT_NEEDED, CUDA_DRIVER)) {
		function = sole_definition(name);
		dlerror();
	}
	return cuda_hook_for(name, function);
}

/* The answer to a lookup, or NULL if the loader's own is right. */
static NOINLINE void *answer(void *handle, const char *name, const char *version,
			     const void *caller)
{
	if (!version && begins_with(name, "cu") && cuda_may_hook(name))
		return hook_cuda(handle, name, caller);
	if (!begins_with(name + (*name == '_'), "ibv_") && !begins_with(name, "urnicdv_") &&
	    !begins_with(name, "mbps_to_ibv_") && !begins_with(name, "mult_to_ibv_") &&
	    !(is_direct_verb(name) && settings_get() && settings_get()->mlx5dv))
		return NULL;

	void *found = object_function(own_object(), name, version);

	if (!found)
		found = borrow(handle, name, version, caller);
	else if (!misses_us(handle, name, version, caller))
		found = NULL;
	/* A lookup that succeeds leaves no error behind. */
	dlerror();
	return found;
}

HOOK void *dlsym(void *handle, const char *name)
{
	void *found = answer(handle, name, NULL, __builtin_return_address(0));

	if (found)
		return found;
	return HIDDEN(dlsym)(handle, name);
}

HOOK void *dlvsym(void *handle, const char *name, const char *version)
{
	void *found = answer(handle, name, version, __builtin_return_address(0));

	if (found)
		return found;
	return HIDDEN(dlvsym)(handle, name, version);
}
