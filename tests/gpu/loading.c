/* A program that loads libcuda late and for itself, and finds its functions as CUDA's runtime does.
 */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "gpu/standin/cuda.h"
#include "verbs/rerun.h"

#define SIZE 5000
/* The folder of the stand-ins. The build gives it. */
#ifndef STANDINS
#define STANDINS ""
#endif
#define STANDIN STANDINS "libcuda.so.1"
#define OLD_DRIVER STANDINS "old/libcuda.so"

static __typeof__(cuGetProcAddress_v2) *get_address;

static void *find(const char *name)
{
	void *function;

	assert_ok(get_address(name, &function, 12000, 0, NULL));
	return function;
}

#define CALL(name, version, ...) ((__typeof__(name##version) *)find(#name))(__VA_ARGS__)

#pragma weak cuMemFree_v2
#pragma weak cuGetProcAddress_v2

TEST(a_program_without_cuda_finds_none_of_its_names)
{
	assert_null(cuMemFree_v2);
	assert_null(cuGetProcAddress_v2);
	assert_null(dlsym(RTLD_DEFAULT, "cuMemFree_v2"));
	assert_non_null(dlerror());
	assert_null(dlsym(dlopen(NULL, RTLD_LAZY), "cuGetProcAddress_v2"));
}

static void *found_by(void *plugin, void *handle)
{
	void (*plugin_find)(void *, const char *, void **) = dlsym(plugin, "plugin_find");
	void *function;

	plugin_find(handle, "cuMemUnmap", &function);
	assert_null(dlerror());
	return function;
}

static bool lies_in(const char *library, void *function)
{
	Dl_info info;

	return dladdr(function, &info) && strstr(info.dli_fname, library);
}

TEST(a_plugin_gets_a_hook_on_its_own_driver_wherever_that_is_loaded_again)
{
	if (!rerun_with(""))
		return;
	for (int round = 0; round < 2; round++) {
		void *plugin = dlopen(STANDINS "libgpu_plugin.so", RTLD_LAZY | RTLD_LOCAL);
		__typeof__(cuMemUnmap) *unmap = found_by(plugin, RTLD_DEFAULT);
		Dl_info driver;

		assert_true(lies_in("liburnic", unmap));
		assert_int_equal(unmap(0, 1), CU_INVALID_VALUE);
		assert_true(dladdr(dlsym(plugin, "cuInit"), &driver));
		assert_ok(dlclose(plugin));
		assert_null(dlopen(STANDIN, RTLD_LAZY | RTLD_NOLOAD));
		/* The next copy cannot lie where this one did. */
		assert_ptr_equal(mmap(driver.dli_fbase, 1, PROT_NONE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
				 driver.dli_fbase);
	}
}

TEST(ucx_gets_the_function_that_it_is_to_patch)
{
	if (!rerun_with(""))
		return;

	void *ucm = dlopen(STANDINS "libucm_standin.so", RTLD_LAZY | RTLD_LOCAL);

	assert_true(lies_in("libcuda", found_by(ucm, ucm)));
	assert_true(lies_in("libcuda", found_by(ucm, RTLD_DEFAULT)));
}

static uint64_t allocation;

static void *register_allocation(void *unused)
{
	(void)unused;
	return ibv_reg_mr(rig.pd, (void *)allocation, SIZE, ALL_RIGHTS);
}

static void start_driver_and_register(void)
{
	struct cu_context *context;

	get_address = dlsym(dlopen(STANDIN, RTLD_NOW | RTLD_LOCAL), "cuGetProcAddress_v2");
	assert_ok(CALL(cuInit, , 0) ?: CALL(cuCtxCreate, _v2, &context, 0, 0));
	assert_ok(CALL(cuMemAlloc, _v2, &allocation, SIZE));
	assert_non_null(register_allocation(NULL));
}

/* Of the functions of urnic's that a plugin calls, only these hooks have no exported name. */
static int count_hooks(void *plugin)
{
	const struct link_map *object = plugin;
	const ElfW(Rela) *calls = NULL;
	size_t size = 0;
	int count = 0;

	for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag != DT_NULL; entry++) {
		calls = entry->d_tag == DT_JMPREL ? (void *)entry->d_un.d_ptr : calls;
		size = entry->d_tag == DT_PLTRELSZ ? entry->d_un.d_val : size;
	}
	for (size_t i = 0; calls && i < size / sizeof(*calls); i++) {
		void *function = *(void **)(object->l_addr + calls[i].r_offset);
		Dl_info info;

		count +=
			lies_in("liburnic", function) && dladdr(function, &info) && !info.dli_sname;
	}
	return count;
}

static void *registered_in_constructor;

__attribute__((visibility("default"))) void in_plugins_constructor(void);

void in_plugins_constructor(void)
{
	pthread_t thread;

	if (allocation && !pthread_create(&thread, NULL, register_allocation, NULL))
		pthread_join(thread, &registered_in_constructor);
}

TEST(a_constructor_may_wait_for_a_thread_that_registers)
{
	if (!rerun_with(""))
		return;
	start_driver_and_register();

	void *plugin = dlopen(STANDINS "libgpu_plugin.so", RTLD_LAZY | RTLD_LOCAL);

	assert_non_null(registered_in_constructor);
	assert_true(count_hooks(plugin) > 0);
}

TEST(an_object_with_only_a_sysv_hash_table_keeps_no_lazy_call_from_its_hook)
{
	if (!rerun_with(""))
		return;

	void *plugin = dlopen(STANDINS "libsysv_plugin.so", RTLD_LAZY | RTLD_LOCAL);

	start_driver_and_register();
	assert_int_equal(count_hooks(plugin), 10);
}

TEST(a_lazy_call_that_might_have_led_elsewhere_is_hooked_once_it_is_bound)
{
	if (!rerun_with(""))
		return;
	assert_non_null(dlopen(STANDINS "libsysv_rival.so", RTLD_LAZY | RTLD_LOCAL));

	void *plugin = dlopen(STANDINS "libsysv_plugin.so", RTLD_LAZY | RTLD_LOCAL);
	__typeof__(cuMemUnmap) *unmap = dlsym(plugin, "plugin_cuMemUnmap");

	start_driver_and_register();
	assert_int_equal(count_hooks(plugin), 0);
	assert_int_equal(unmap(0, 1), CU_INVALID_VALUE);
	assert_non_null(register_allocation(NULL));
	assert_int_equal(count_hooks(plugin), 1);
}

static uint32_t lookups;
static bool enough_lookups;

static void *keep_looking_up(void *library)
{
	while (!__atomic_load_n(&enough_lookups, __ATOMIC_RELAXED) &&
	       dlsym(library, "cuMemFree_v2"))
		__atomic_add_fetch(&lookups, 1, __ATOMIC_RELAXED);
	return NULL;
}

static int end_walk(struct dl_phdr_info *object, size_t size, void *unused)
{
	(void)object;
	(void)size;
	(void)unused;
	return 1;
}

TEST(a_child_that_is_forked_beside_a_lookup_finds_the_loader_unlocked)
{
	pthread_t thread;
	int status = 0;

	if (!rerun_with(""))
		return;
	assert_ok(pthread_create(&thread, NULL, keep_looking_up, dlopen(STANDIN, RTLD_NOW)));
	while (!__atomic_load_n(&lookups, __ATOMIC_RELAXED))
		usleep(100);
	for (int round = 0; round < 50 && !status; round++) {
		pid_t child = fork();

		if (!child) {
			alarm(30);
			_exit(!dl_iterate_phdr(end_walk, NULL));
		}
		assert_int_equal(waitpid(child, &status, 0), child);
	}
	__atomic_store_n(&enough_lookups, true, __ATOMIC_RELAXED);
	assert_ok(pthread_join(thread, NULL));
	assert_ok(status);
}

TEST(urnic_uses_the_driver_only_once_the_program_has_started_it)
{
	struct cu_context *context;
	uint64_t address;

	assert_null(dlopen(STANDIN, RTLD_LAZY | RTLD_NOLOAD));

	void *library = dlopen(STANDIN, RTLD_NOW | RTLD_LOCAL);

	assert_non_null(library);
	get_address = dlsym(library, "cuGetProcAddress_v2");
	assert_non_null(ibv_reg_mr(rig.pd, a.buffer, SIZE, ALL_RIGHTS));
	assert_null(dlerror());
	assert_int_equal(CALL(cuDeviceGetCount, , &(int){ 0 }), CU_NOT_INITIALIZED);
	assert_null(dlsym(RTLD_DEFAULT, "cuInit"));

	/* These QPs are older than the region, and have used the fast path. */
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
	assert_ok(CALL(cuInit, , 0) ?: CALL(cuCtxCreate, _v2, &context, 0, 0));
	assert_ok(CALL(cuMemAlloc, _v2, &address, SIZE));

	struct ibv_mr *mr = ibv_reg_mr(rig.pd, (void *)address, SIZE, ALL_RIGHTS);
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	assert_non_null(mr);
	wr.wr.rdma.remote_addr = address;
	wr.wr.rdma.rkey = mr->rkey;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_ok(CALL(cuMemcpyDtoH, _v2, b.buffer + 100, address, 8));
	assert_memory_equal(b.buffer + 100, a.buffer, 8);
}

TEST_PRINTS(a_driver_that_is_too_old_is_named, "",
	    "GPU memory needs the driver of CUDA 12 or later, and this one lacks cu")
{
	assert_non_null(dlopen(OLD_DRIVER, RTLD_NOW | RTLD_LOCAL));
	assert_null(ibv_reg_mr(rig.pd, a.buffer, SIZE, ALL_RIGHTS));
	assert_int_equal(errno, EOPNOTSUPP);
	assert_null(dlerror());
}
