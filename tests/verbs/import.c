/* Importing a device, a PD, a region and device memory. The rig's context is the original. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "rig.h"

#define LENGTH 100000
#define FAR 500000

static int socket_to_peer;
static uint32_t pd_handle;

static uint32_t exchange(uint32_t value)
{
	assert_int_equal(write(socket_to_peer, &value, 4), 4);
	assert_int_equal(read(socket_to_peer, &value, 4), 4);
	return value;
}

/* The rig goes on in the imported context and PD, with a new CQ for `b`. */
static void import_all(void)
{
	rig.context = ibv_import_device(dup(rig.context->cmd_fd));
	assert_non_null(rig.context);
	rig.init.pd = rig.pd = ibv_import_pd(rig.context, pd_handle);
	b.cq = ibv_create_cq(rig.context, 100, NULL, NULL, 0);
	assert_true(rig.pd && b.cq);
}

/* The child is `b`, connected to the parent's `a`. */
static pid_t fork_importer(void (*child)(void))
{
	int sockets[2];

	pd_handle = rig.pd->handle;
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));

	pid_t pid = fork();
	struct end *own = pid ? &a : &b;

	/* Under Yama, a child cannot otherwise reach its parent's memory. */
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	socket_to_peer = sockets[!pid];
	close(sockets[!!pid]);
	if (!pid) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		import_all();
	}
	create_qp(own);
	bring_up(own->qp, exchange(own->qp->qp_num), IBV_QPS_RTS);
	exchange(0);
	if (pid)
		return pid;
	child();
	_exit(0);
}

/* Only these calls reach a region in another process, and seccomp may forbid them. */
static void need_copies(void)
{
	char byte = 0;
	struct iovec one = { &byte, 1 };

	if (process_vm_readv(getpid(), &one, 1, &one, 1, 0) != 1)
		skip();
}

static int reap(pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	close(socket_to_peer);
	return status;
}

static void use_the_parents_region(void)
{
	struct ibv_mr *mr = ibv_import_mr(rig.pd, b.mr->handle);

	assert_true(mr && !mr->addr && mr->length == BUFFER_SIZE && mr->lkey == b.mr->lkey &&
		    mr->rkey == b.mr->rkey);
	assert_ok(post_recv(b.qp, 1, span(&b, FAR, LENGTH)));
	exchange(0);
	assert_int_equal(done(b.cq).byte_len, LENGTH);
	assert_true(all_zero(b.buffer, BUFFER_SIZE));
	exchange(0);
	ibv_unimport_mr(mr);
	assert_ok(ibv_close_device(rig.context));
}

TEST(an_importers_qp_reaches_the_memory_of_the_process_that_registered_it)
{
	need_copies();

	pid_t pid = fork_importer(use_the_parents_region);
	struct ibv_sge back = span(&a, FAR, LENGTH);

	exchange(0);
	post_op(IBV_WR_RDMA_WRITE, 0, LENGTH);
	assert_ok(post(a.qp, request(IBV_WR_RDMA_READ, &back, 0)));
	done(a.cq);
	done(a.cq);
	post_op(IBV_WR_SEND, FAR, LENGTH);
	done(a.cq);
	assert_memory_equal(b.buffer, a.buffer, LENGTH);
	assert_memory_equal(b.buffer + FAR, a.buffer, LENGTH);

	struct ibv_send_wr stale = request(IBV_WR_RDMA_WRITE, &back, LENGTH);

	assert_ok(ibv_dereg_mr(b.mr));
	assert_ok(post(a.qp, stale));
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	exchange(0);
	assert_ok(reap(pid));
	assert_true(all_zero(b.buffer + LENGTH, LENGTH));
}

static void deregister_the_parents_region(void)
{
	assert_ok(ibv_dereg_mr(ibv_import_mr(rig.pd, b.mr->handle)));
	assert_fails(ibv_import_mr(rig.pd, b.mr->handle), ENOENT);
}

TEST(a_region_that_an_importer_deregisters_ends_for_its_owner_too)
{
	need_copies();
	assert_ok(reap(fork_importer(deregister_the_parents_region)));
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	ibv_unimport_mr(b.mr);
}

static void register_and_wait(void)
{
	fill(b.buffer, LENGTH, 9);
	exchange(ibv_reg_mr(rig.pd, b.buffer, LENGTH, ALL_RIGHTS)->lkey);
	pause();
}

TEST(a_killed_importer_takes_its_region_along_and_nothing_else)
{
	need_copies();

	pid_t pid = fork_importer(register_and_wait);
	struct ibv_sge theirs = { (uintptr_t)b.buffer, LENGTH, exchange(0) };

	assert_ok(ibv_destroy_qp(a.qp));
	open_pair();
	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE, &theirs, FAR)));
	done(a.cq);
	fill(a.buffer, LENGTH, 9);
	assert_memory_equal(b.buffer + FAR, a.buffer, LENGTH);
	assert_true(!kill(pid, SIGKILL) && WIFSIGNALED(reap(pid)));
	post_op(IBV_WR_RDMA_WRITE, 0, LENGTH);
	done(a.cq);
	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE, &theirs, FAR)));
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
	assert_true(!ibv_destroy_qp(a.qp) && !ibv_destroy_qp(b.qp) && !ibv_dereg_mr(a.mr) &&
		    !ibv_dereg_mr(b.mr));
	assert_ok(ibv_dealloc_pd(rig.pd));
}

static void allocate_and_die(void)
{
	struct ibv_dm *dm = ibv_alloc_dm(rig.context, &(struct ibv_alloc_dm_attr){ 8192 });

	assert_true(dm && !ibv_memcpy_to_dm(dm, 0, a.buffer, 8192));
	exchange(dm->handle);
	raise(SIGKILL);
}

TEST(device_memory_outlives_the_process_that_allocated_it)
{
	pid_t pid = fork_importer(allocate_and_die);
	uint32_t handle = exchange(0);

	assert_true(WIFSIGNALED(reap(pid)));

	struct ibv_dm *dm = ibv_import_dm(rig.context, handle);

	assert_true(dm && !ibv_memcpy_from_dm(b.buffer, dm, 0, 8192));
	assert_memory_equal(b.buffer, a.buffer, 8192);
	assert_ok(ibv_free_dm(dm));
	assert_fails(ibv_import_dm(rig.context, handle), ENOENT);
}

TEST(wrong_handles_are_refused_and_a_pd_stays_while_any_context_has_a_region_in_it)
{
	struct ibv_context *context = ibv_import_device(dup(rig.context->cmd_fd));
	struct ibv_pd *original = ibv_alloc_pd(rig.context),
		      *pd = ibv_import_pd(context, original->handle);
	struct ibv_mr *mr = ibv_reg_mr(pd, a.buffer, 8, 0);

	assert_fails(ibv_import_device(-1), EBADF);
	assert_fails(ibv_import_device(rig.context->async_fd), EINVAL);
	assert_fails(ibv_import_pd(context, 12345), ENOENT);
	assert_fails(ibv_import_pd(context, a.mr->handle), ENOENT);
	assert_fails(ibv_import_mr(pd, a.mr->handle), EINVAL);
	assert_int_equal(ibv_dealloc_pd(original), EBUSY);
	assert_true(!ibv_dereg_mr(mr) && !ibv_dealloc_pd(original));
	assert_fails(ibv_import_pd(context, pd->handle), ENOENT);
	ibv_unimport_pd(pd);
	assert_ok(ibv_close_device(context));
}
