/* Processes that share a PD: whoever is stopped, dies or deregisters, no byte goes astray. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "memory/old_pages.h"
#include "process/kit.h"

#define LENGTH (256 << 10)
#define MANY 2000

static volatile struct {
	uint32_t step, count;
	uint32_t keys[MANY];
} * shared;
static uint8_t *pages;

/* The child goes on in the imported context and PD, with a pair of its own. */
static void import_all(void)
{
	uint32_t handle = rig.pd->handle;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	rig.context = ibv_import_device(dup(rig.context->cmd_fd));
	assert_non_null(rig.context);
	rig.init.pd = rig.pd = ibv_import_pd(rig.context, handle);
	a.cq = ibv_create_cq(rig.context, 100, NULL, NULL, 0);
	b.cq = ibv_create_cq(rig.context, 100, NULL, NULL, 0);
	assert_true(rig.pd && a.cq && b.cq);
	a.mr = ibv_reg_mr(rig.pd, a.buffer, BUFFER_SIZE, ALL_RIGHTS);
	b.mr = ibv_reg_mr(rig.pd, b.buffer, BUFFER_SIZE, ALL_RIGHTS);
	open_pair();
}

/* Only these calls reach a region in another process, and seccomp may forbid them. */
static void begin(void *memory, int more_rights)
{
	char byte = 0;
	struct iovec one = { &byte, 1 };

	if (process_vm_readv(getpid(), &one, 1, &one, 1, 0) != 1)
		skip();
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	shared = shared_memory(sizeof(*shared));
	pages = memset(memory, 'o', LENGTH);
	region = ibv_reg_mr(rig.pd, pages, LENGTH, ALL_RIGHTS | more_rights);
	assert_non_null(region);
}

/* Until the region is gone. */
static void keep_writing(void)
{
	struct ibv_sge sge = span(&a, 0, LENGTH);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);
	struct ibv_wc wc;

	memset(a.buffer, 'w', LENGTH);
	wr.wr.rdma.remote_addr = (uintptr_t)pages;
	wr.wr.rdma.rkey = region->rkey;
	while (!post(a.qp, wr) && !(wc = next_wc(a.cq)).status)
		shared->count++;
	assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
}

static void import_and_keep_writing(void)
{
	import_all();
	keep_writing();
}

TEST(a_stopped_importer_neither_holds_up_a_deregistration_nor_writes_after_it)
{
	for (int round = 0; round < 4; round++) {
		begin(map_at(NULL, LENGTH, 0), 0);

		pid_t pid = start_child(import_and_keep_writing);

		await(shared->count > 2);
		assert_true(!kill(pid, SIGSTOP) && waitpid(pid, NULL, WUNTRACED) == pid);
		assert_ok(ibv_dereg_mr(region));
		memset(pages, 'n', LENGTH);
		assert_ok(kill(pid, SIGCONT) | await_child(pid));
		assert_null(memchr(pages, 'w', LENGTH));
	}
}

TEST(an_importer_reaches_the_old_pages_of_a_region_that_was_unmapped)
{
	begin(map_at(NULL, LENGTH, 0), 0);

	pid_t pid = start_child(import_and_keep_writing);

	await(shared->count > 2);
	map_at(pages + PAGE, PAGE, 'n');

	uint32_t count = shared->count;

	await(shared->count > count + 2);
	assert_null(memchr(pages + PAGE, 'w', PAGE));
	assert_ok(ibv_dereg_mr(region) | await_child(pid));
}

static void deregister_under_traffic(void)
{
	import_all();
	await(shared->count > 2);
	assert_ok(ibv_dereg_mr(ibv_import_mr(rig.pd, region->handle)));
	memset(pages, 'n', LENGTH);
}

TEST(the_owners_qps_write_nothing_after_an_importer_has_deregistered)
{
	for (int round = 0; round < 4; round++) {
		begin(shared_memory(LENGTH), 0);

		pid_t pid = start_child(deregister_under_traffic);

		open_pair();
		keep_writing();
		assert_ok(await_child(pid));
		assert_null(memchr(pages, 'w', LENGTH));
		ibv_unimport_mr(region);
		assert_ok(ibv_destroy_qp(a.qp) | ibv_destroy_qp(b.qp));
	}
}

static void deregister_a_busy_region(void)
{
	import_all();
	assert_int_equal(ibv_dereg_mr(ibv_import_mr(rig.pd, region->handle)), EBUSY);
	write_to(pages, region->rkey, 'i');
}

TEST(an_importer_cannot_deregister_a_region_that_has_a_window)
{
	begin(map_at(NULL, LENGTH, 0), IBV_ACCESS_MW_BIND);
	open_pair();

	struct ibv_mw *window = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1);

	assert_ok(ibv_bind_mw(b.qp, window,
			      &(struct ibv_mw_bind){ 1,
						     IBV_SEND_SIGNALED,
						     { region, (uintptr_t)pages, LENGTH,
						       IBV_ACCESS_REMOTE_WRITE } }));
	done(b.cq);
	assert_ok(await_child(start_child(deregister_a_busy_region)));
	write_to(pages + PAGE, window->rkey, 'w');
	assert_true(pages[0] == 'i' && pages[PAGE] == 'w');
}

static void use_keys_beside_windows(void)
{
	import_all();
	for (int i = 0; i < MANY; i++)
		assert_non_null(ibv_alloc_mw(rig.pd, IBV_MW_TYPE_2));
	await(shared->step);
	for (int i = 0; i < MANY; i++)
		write_to(pages, shared->keys[i], 'w');
}

/* With keys drawn apart, about 15 of these would share their place with a window. */
TEST(no_key_collides_with_another_processs_window)
{
	begin(map_at(NULL, LENGTH, 0), 0);

	pid_t pid = start_child(use_keys_beside_windows);

	for (int i = 0; i < MANY; i++)
		shared->keys[i] = ibv_reg_mr(rig.pd, pages, PROBE, ALL_RIGHTS)->rkey;
	shared->step = 1;
	assert_ok(await_child(pid));
	assert_int_equal(pages[0], 'w');
}

static void register_many_and_die(void)
{
	for (int i = 0; i < 12000; i++)
		require(ibv_reg_mr(rig.pd, pages, PROBE, IBV_ACCESS_ON_DEMAND));
	raise(SIGKILL);
}

static void import_the_region(void)
{
	import_all();
	assert_non_null(ibv_import_mr(rig.pd, region->handle));
}

TEST(the_regions_of_dead_workers_do_not_fill_the_table)
{
	begin(map_at(NULL, LENGTH, 0), 0);
	for (int i = 0; i < 3; i++)
		assert_true(WIFSIGNALED(await_child(start_child(register_many_and_die))));
	region = ibv_reg_mr(rig.pd, pages, LENGTH, ALL_RIGHTS);
	assert_ok(await_child(start_child(import_the_region)));
}
