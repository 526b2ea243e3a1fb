/* dlsym() and dlvsym(): a verb leads to us, and all else to where it would without us. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "verbs/rig.h"

static void *open_plugin(void)
{
	char program[PATH_MAX] = "", path[2 * PATH_MAX];

	assert_true(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	*strrchr(program, '/') = '\0';
	snprintf(path, sizeof(path), "%s/plugins/libasker.so", program);
	return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static void *plugin_finds(void *handle, const char *name, const char *version)
{
	void (*ask)(void *, const char *, const char *, void **) = dlsym(open_plugin(), "ask");
	void *found;

	ask(handle, name, version, &found);
	return found;
}

static bool lies_in(const void *address, const char *library)
{
	Dl_info info;

	return address && dladdr(address, &info) && strstr(info.dli_fname, library);
}

TEST(a_verb_is_ours_through_any_handle_that_leads_to_libibverbs)
{
	void *handles[] = { dlopen("libibverbs.so.1", RTLD_NOW),
			    dlopen("librdmacm.so.1", RTLD_LAZY),
			    open_plugin(),
			    dlopen(NULL, RTLD_NOW),
			    RTLD_DEFAULT,
			    RTLD_NEXT };

	for (size_t i = 0; i < COUNT(handles); i++) {
		struct ibv_pd *(*alloc_pd)(struct ibv_context *) =
			dlsym(handles[i], "ibv_alloc_pd");

		assert_true(lies_in(alloc_pd, "liburnic"));
		assert_ok(ibv_dealloc_pd(alloc_pd(rig.context)));
		assert_ptr_equal(dlvsym(handles[i], "ibv_alloc_pd", "IBVERBS_1.1"), alloc_pd);
		assert_ptr_equal(plugin_finds(handles[i], "ibv_alloc_pd", NULL), alloc_pd);
		assert_ptr_equal(plugin_finds(handles[i], "ibv_alloc_pd", "IBVERBS_1.1"), alloc_pd);
		assert_true(lies_in(dlsym(handles[i], "_ibv_query_gid_ex"), "liburnic"));
		assert_true(lies_in(dlsym(handles[i], "ibv_wc_status_str"), "libibverbs"));
		assert_true(lies_in(dlvsym(handles[i], "ibv_rate_to_mbps", "IBVERBS_1.1"),
				    "libibverbs"));
	}
}

TEST(what_libibverbs_lacks_is_found_through_it_and_leaves_no_error)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);

	assert_true(lies_in(dlsym(library, "urnicdv_wr_masked_fetch_add"), "liburnic"));
	assert_null(dlerror());
	assert_true(lies_in(dlvsym(library, "ibv_query_port_speed", "IBVERBS_1.16"), "liburnic"));
	assert_null(dlerror());
}

TEST(a_lookup_that_fails_without_us_still_fails)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);

	assert_null(dlsym(dlopen("libm.so.6", RTLD_NOW), "ibv_alloc_pd"));
	assert_non_null(strstr(dlerror(), "ibv_alloc_pd"));
	assert_null(dlvsym(library, "ibv_alloc_pd", "IBVERBS_1.8"));
	assert_non_null(dlerror());
	assert_null(dlsym(library, "ibv_no_such_verb"));
	assert_non_null(strstr(dlerror(), "ibv_no_such_verb"));
}

TEST(a_plugin_keeps_a_verb_of_its_own)
{
	assert_true(lies_in(dlsym(open_plugin(), "ibv_fork_init"), "libasker"));
}

TEST(other_lookups_keep_their_caller)
{
	/* Only the plugin's own scope has this. */
	assert_true(lies_in(plugin_finds(RTLD_DEFAULT, "ask", NULL), "libasker"));
	assert_null(dlsym(RTLD_DEFAULT, "ask"));
	/* From the program we are next, and from the plugin libc is. */
	assert_true(lies_in(dlsym(RTLD_NEXT, "ibv_get_sysfs_path"), "libibverbs"));
	assert_true(lies_in(dlsym(RTLD_NEXT, "chdir"), "liburnic"));
	assert_true(lies_in(plugin_finds(RTLD_NEXT, "chdir", NULL), "libc.so"));
	assert_true(
		lies_in(dlvsym(RTLD_NEXT, "urnicdv_wr_masked_fetch_add", "URNIC_1.0"), "liburnic"));
}
