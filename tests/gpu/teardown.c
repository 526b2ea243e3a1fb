/* The program frees GPU memory, or ends its context, while urnic is copying. */
#include <dlfcn.h>
#include <pthread.h>

#include "kit.h"

#define SIZE CU_GRANULARITY
#define DATA 1000

/* The ways in which a program comes by a function of the driver's. */
enum route {
	LINKED,
	LINKED_LAZILY,
	BY_HANDLE,
	BY_DEFAULT_SCOPE,
	BY_DRIVER,
	/* CUDA's runtime asks the driver even for cuGetProcAddress, and wants the first versions.
	 */
	AS_RUNTIME,
	ROUTES
};

static enum route route;
static struct buffer near, gpu;
static struct cu_context *context;
static bool returned;

static void *find(const char *stem, const char *symbol, const char *in_plugin, void *linked)
{
	void *library = dlopen("libcuda.so.1", RTLD_LAZY), *function = NULL;
	__typeof__(cuGetProcAddress_v2) *ask = dlsym(library, "cuGetProcAddress_v2");

	if (route == LINKED)
		return linked;
	if (route == LINKED_LAZILY)
		return dlsym(RTLD_DEFAULT, in_plugin);
	if (route == BY_HANDLE || route == BY_DEFAULT_SCOPE)
		return dlsym(route == BY_HANDLE ? library : RTLD_DEFAULT, symbol);
	if (route == BY_DRIVER) {
		assert_ok(cuGetProcAddress_v2(stem, &function, 12000, 0, NULL));
		return function;
	}
	assert_ok(ask("cuGetProcAddress", &function, 10000, 0, NULL));
	assert_ok(((__typeof__(cuGetProcAddress) *)function)(stem, &function, 7000, 0));
	return function;
}

#define FIND(stem, symbol) (__typeof__(symbol) *)find(#stem, #symbol, "plugin_" #symbol, symbol)
#define CALL(stem, version, ...) assert_ok((FIND(stem, stem##version))(__VA_ARGS__))

static uint64_t map_at(uint64_t address)
{
	map_handle(address, 0);
	memset(standin_bytes(address), 0, SIZE);
	return address;
}

static uint64_t map(void)
{
	return map_at(reserve(SIZE));
}

static void begin(void)
{
	open_gpu_pair(0);
	near = in_host(&a);
	fill(near.bytes, BUFFER_SIZE, 1);
	assert_ok(cuCtxGetCurrent(&context));
}

static void *in_context(void *work)
{
	assert_ok(cuCtxSetCurrent(context));
	((void (*)(void))work)();
	__atomic_store_n(&returned, true, __ATOMIC_RELEASE);
	return NULL;
}

static pthread_t start(void (*work)(void))
{
	pthread_t thread;

	returned = false;
	assert_ok(pthread_create(&thread, NULL, in_context, work));
	return thread;
}

static bool has_returned(void)
{
	return __atomic_load_n(&returned, __ATOMIC_ACQUIRE);
}

/* Each of these puts new memory, full of zeros, at the region's address. */

static void free_it(void)
{
	CALL(cuMemFree, _v2, gpu.address);
	assert_int_equal(allocate(SIZE), gpu.address);
}

static void free_it_in_stream(void)
{
	CALL(cuMemFreeAsync, , gpu.address, NULL);
	assert_int_equal(allocate(SIZE), gpu.address);
}

static void free_it_in_threads_stream(void)
{
	CALL(cuMemFreeAsync_ptsz, , gpu.address, NULL);
	assert_int_equal(allocate(SIZE), gpu.address);
}

static void close_it(void)
{
	CALL(cuIpcCloseMemHandle, , gpu.address);
	assert_int_equal(allocate(SIZE), gpu.address);
}

static void unload_module(void)
{
	CALL(cuModuleUnload, , (void *)gpu.address);
	assert_int_equal(allocate(SIZE), gpu.address);
}

static void unload_library(void)
{
	CALL(cuLibraryUnload, , (void *)gpu.address);
	assert_int_equal(allocate(SIZE), gpu.address);
}

static void unmap_it(void)
{
	CALL(cuMemUnmap, , gpu.address, SIZE);
	map_at(gpu.address);
}

static void allocate_anew(void)
{
	use_gpu(0);
	assert_int_equal(allocate(SIZE), gpu.address);
}

static void destroy_it(void)
{
	CALL(cuCtxDestroy, _v2, context);
	allocate_anew();
}

static void reset_it(void)
{
	CALL(cuDevicePrimaryCtxReset, _v2, 0);
	allocate_anew();
}

static void release_it(void)
{
	CALL(cuDevicePrimaryCtxRelease, _v2, 0);
	allocate_anew();
}

/* The copy has passed urnic's check, and the driver has not yet looked at its address. */
static void replace_under_copy(void (*replace)(void), const struct buffer *target)
{
	standin_hold("cuMemcpyHtoDAsync_v2");
	move(IBV_WR_RDMA_WRITE, &near, target, 0, DATA);
	await(standin_counts().held);

	pthread_t thread = start(replace);

	assert_true(stays_empty(a.cq));
	standin_hold(NULL);
	pthread_join(thread, NULL);
	done(a.cq);
	assert_true(all_zero(target->bytes, DATA));
}

static void race_with_copy(void (*replace)(void))
{
	for (route = 0; route < ROUTES; route++) {
		begin();
		while (!cuDevicePrimaryCtxRelease_v2(0))
			;
		use_gpu(0);
		if (replace == destroy_it)
			assert_ok(cuCtxCreate_v2(&context, 0, 0));
		gpu = registered(replace == unmap_it ? map() : allocate(SIZE), SIZE);
		replace_under_copy(replace, &gpu);
		move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, DATA);
		expect(a.cq, IBV_WC_REM_ACCESS_ERR);
		assert_true(all_zero(gpu.bytes, DATA));
	}
	route = LINKED;
}

TEST(a_write_that_races_with_a_free_spares_the_next_allocation)
{
	race_with_copy(free_it);
}

TEST(a_write_that_races_with_an_unmapping_spares_the_next_mapping)
{
	race_with_copy(unmap_it);
}

TEST(so_does_one_that_races_with_a_free_in_a_stream)
{
	race_with_copy(free_it_in_stream);
	race_with_copy(free_it_in_threads_stream);
}

TEST(another_process_memory_is_not_closed_under_a_copy)
{
	race_with_copy(close_it);
}

TEST(a_module_is_not_unloaded_under_a_copy)
{
	race_with_copy(unload_module);
	race_with_copy(unload_library);
}

TEST(a_context_is_not_destroyed_under_a_copy)
{
	race_with_copy(destroy_it);
}

TEST(a_device_is_not_reset_under_a_copy)
{
	race_with_copy(reset_it);
}

TEST(a_primary_context_is_not_released_under_a_copy)
{
	race_with_copy(release_it);
}

TEST(a_free_waits_for_a_region_in_the_middle_of_its_allocation)
{
	begin();
	gpu = in_gpu(SIZE);
	assert_ok(ibv_dereg_mr(gpu.mr));

	struct buffer middle = registered(gpu.address + SIZE / 2, DATA);

	replace_under_copy(free_it, &middle);
}

TEST_PRINTS(only_copies_to_that_memory_fail_during_a_long_unmapping, "",
	    "a copy fails in the GPU memory of region .*: the memory was freed while")
{
	begin();
	gpu = registered(map(), SIZE);

	struct buffer other = registered(map(), SIZE);

	standin_hold("cuMemUnmap");

	pthread_t thread = start(unmap_it);

	await(standin_counts().held);
	write_and_check(&near, &other, 0, DATA);
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, DATA);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	assert_true(all_zero(gpu.bytes, DATA));
	standin_hold(NULL);
	pthread_join(thread, NULL);
}

TEST(an_unmapping_of_other_memory_waits_for_no_copy)
{
	begin();
	gpu = registered(map(), SIZE);

	uint64_t other = map();

	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, DATA);
	await_stalled_copy();
	assert_ok(cuMemUnmap(other, SIZE));
	standin_pause(false);
	done(a.cq);
}

static void unmap_in_vain(void)
{
	assert_int_equal(cuMemUnmap(gpu.address, 1), CU_INVALID_VALUE);
}

static void borrow_context(void)
{
	use_gpu(0);
	assert_ok(cuDevicePrimaryCtxRelease_v2(0));
}

/* A WRITE arrives while the driver is in that call. Returns whether it waits as long as it should.
 */
static bool write_during(const char *call, void (*work)(void), bool lasts)
{
	memset(gpu.bytes, 0, DATA);
	standin_hold(call);

	double began = seconds();
	pthread_t thread = start(work);

	await(standin_counts().held);
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, DATA);
	if (lasts)
		done(a.cq);

	bool waits = !lasts && stays_empty(a.cq);

	standin_hold(NULL);
	pthread_join(thread, NULL);
	if (waits)
		done(a.cq);
	assert_memory_equal(gpu.bytes, near.bytes, DATA);
	return waits || seconds() - began > 1;
}

TEST(an_unmapping_that_the_driver_refuses_fails_no_copy)
{
	begin();
	gpu = registered(map(), SIZE);
	assert_true(write_during("cuMemUnmap", unmap_in_vain, false));
}

TEST(copies_give_up_on_a_long_release_and_wait_for_the_next_again)
{
	begin();
	gpu = in_gpu(SIZE);
	write_during("cuDevicePrimaryCtxRelease_v2", borrow_context, true);
	assert_true(write_during("cuDevicePrimaryCtxRelease_v2", borrow_context, false));
}

TEST(a_release_on_another_device_waits_for_no_copy)
{
	begin();
	gpu = in_gpu(SIZE);
	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, DATA);
	await_stalled_copy();
	use_gpu(1);
	assert_ok(cuDevicePrimaryCtxRelease_v2(1));
	standin_pause(false);
	done(a.cq);
}

TEST(the_rounded_end_of_a_region_goes_with_its_allocation)
{
	begin();
	gpu = registered(allocate(DATA), 4096);
	free_it();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 2048, DATA);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	assert_true(all_zero(gpu.bytes, 4096));
}

TEST(check_blames_ucx_only_for_a_use_of_freed_memory)
{
	if (!rerun_with("URNIC_CHECK=region")) {
		expect_line("libuct_ib.*were freed while it was registered, and a request uses");
		assert_null(strstr(printed, "deregistered only now"));
		return;
	}
	begin();

	void (*as_ucx)(struct ibv_pd *, uint64_t, size_t, struct ibv_mr **) =
		dlsym(RTLD_DEFAULT, "plugin_register");
	struct ibv_mr *unused;

	gpu.address = allocate(SIZE);
	as_ucx(rig.pd, gpu.address, SIZE, &unused);
	as_ucx(rig.pd, gpu.address, SIZE, &gpu.mr);
	free_it();
	assert_ok(ibv_dereg_mr(unused));
	move(IBV_WR_RDMA_WRITE, &gpu, &near, 0, DATA);
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
}

static bool flag_seen;

static void await_flag(void *unused)
{
	(void)unused;
	flag_seen = spin_until(gpu.bytes, load_word(near.bytes));
}

/* The driver waits for the kernel before it takes the memory away. */
static void feed_kernel_during(void (*replace)(void))
{
	begin();
	gpu = in_gpu(SIZE);
	flag_seen = false;
	standin_launch(NULL, await_flag, NULL);

	pthread_t thread = start(replace);

	assert_true(stays_empty(a.cq));
	assert_false(has_returned());
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 8);
	pthread_join(thread, NULL);
	assert_true(flag_seen);
	done(a.cq);
}

TEST(a_kernel_gets_its_flag_while_the_program_frees_that_very_memory)
{
	feed_kernel_during(free_it);
}

static void free_it_in_full_gpu(void)
{
	while (!cuMemAlloc_v2(&(uint64_t){ 0 }, 1))
		;
	assert_ok(cuMemFree_v2(gpu.address));
}

TEST(a_kernel_gets_its_flag_while_the_program_frees_in_a_full_gpu)
{
	feed_kernel_during(free_it_in_full_gpu);
}

TEST(a_kernel_gets_its_flag_while_the_program_resets_the_device)
{
	feed_kernel_during(reset_it);
}

static bool stops;

static void *retain_and_release(void *unused)
{
	while (!__atomic_load_n(&stops, __ATOMIC_RELAXED))
		assert_ok(cuDevicePrimaryCtxRetain(&(struct cu_context *){ NULL }, 0)
				  ?: cuDevicePrimaryCtxRelease_v2(0));
	return unused;
}

TEST(copies_go_on_while_threads_keep_borrowing_the_primary_context)
{
	pthread_t threads[4];

	begin();
	gpu = in_gpu(SIZE);
	for (size_t i = 0; i < COUNT(threads); i++)
		assert_ok(pthread_create(&threads[i], NULL, retain_and_release, NULL));
	for (size_t i = 0; i < 100; i++)
		write_and_check(&near, &gpu, i * DATA, DATA);
	__atomic_store_n(&stops, true, __ATOMIC_RELAXED);
	for (size_t i = 0; i < COUNT(threads); i++)
		pthread_join(threads[i], NULL);
}
