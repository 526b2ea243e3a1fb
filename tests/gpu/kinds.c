/* The kinds of CUDA memory that a region may lie in. */
#include "kit.h"

#define DATA 100000

static struct buffer near, gpu;

static void begin(void)
{
	open_gpu_pair(0);
	near = in_host(&a);
	fill(near.bytes, BUFFER_SIZE, 1);
}

TEST(pinned_memory_is_the_hosts_and_managed_memory_the_gpus)
{
	uint64_t managed;
	void *pinned;

	begin();
	assert_ok(cuMemHostAlloc(&pinned, DATA, 0));
	assert_ok(cuMemAllocManaged(&managed, DATA, 1));

	struct buffer host = registered((uintptr_t)pinned, DATA), both = registered(managed, DATA);
	unsigned long before = standin_counts().begun;

	write_and_check(&near, &host, 0, DATA);
	assert_int_equal(standin_counts().begun, before);
	write_and_check(&near, &both, 0, DATA);
	assert_true(standin_counts().begun > before);
}

TEST(a_range_may_span_several_handles_but_no_hole)
{
	begin();

	uint64_t address = reserve(4 * CU_GRANULARITY);
	unsigned long contexts = standin_counts().contexts;

	map_handle(address, 0);
	map_handle(address + CU_GRANULARITY, 0);
	map_handle(address + 3 * CU_GRANULARITY, 0);
	assert_fails(ibv_reg_mr(rig.pd, (void *)address, 4 * CU_GRANULARITY, ALL_RIGHTS), EFAULT);
	assert_fails(ibv_reg_mr(rig.pd, (void *)(address + 2 * CU_GRANULARITY), 8, 0), EFAULT);
	gpu = registered(address, 2 * CU_GRANULARITY);
	write_and_check(&near, &gpu, CU_GRANULARITY - 5000, DATA);
	assert_int_equal(standin_counts().contexts, contexts);
}

TEST(memory_of_no_context_takes_the_threads_own_rather_than_a_new_one)
{
	struct cu_context *own, *current;

	begin();
	assert_ok(cuCtxCreate_v2(&own, 0, OLD_GPU));

	uint64_t address = reserve(CU_GRANULARITY);
	unsigned long contexts = standin_counts().contexts;

	map_handle(address, OLD_GPU);
	gpu = registered(address, DATA);
	write_and_check(&near, &gpu, 0, 100);
	assert_int_equal(standin_counts().contexts, contexts);
	assert_ok(cuCtxGetCurrent(&current));
	assert_ptr_equal(current, own);

	/* The memory outlives the context, and our stream does not. */
	assert_ok(cuCtxDestroy_v2(own));
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 100);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
}

TEST(two_gpus_keep_one_order_and_no_context_need_be_current)
{
	begin();
	gpu = in_gpu(DATA);
	use_gpu(OLD_GPU);

	uint64_t other = allocate(DATA);

	assert_ok(cuCtxSetCurrent(NULL));

	struct buffer second = registered(other, DATA);

	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, DATA);
	move(IBV_WR_RDMA_READ, &second, &gpu, 0, DATA);
	done(a.cq);
	done(a.cq);
	assert_memory_equal(second.bytes, near.bytes, DATA);
}

/* As NCCL and UCX do. The allocation that comes later lies within those pages. */
TEST(a_range_may_be_rounded_out_to_pages)
{
	begin();

	uint64_t gone = allocate(600), small = allocate(100);

	assert_ok(cuMemFree_v2(gone));
	gpu = registered(small & ~4095UL, 4096);
	assert_true(small > gpu.address);
	write_and_check(&near, &gpu, small - gpu.address, 100);
	write_and_check(&near, &gpu, allocate(2000) - gpu.address, 2000);
	assert_fails(ibv_reg_mr(rig.pd, (void *)gpu.address, MIB, ALL_RIGHTS), EFAULT);
}

TEST(a_region_may_move_to_the_gpu_and_back_and_have_a_window)
{
	begin();

	struct buffer moved = in_host(&b);
	uint64_t address = allocate(DATA);

	assert_ok(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)address, DATA,
			       0));
	gpu = (struct buffer){ .address = address, .bytes = standin_bytes(address), .mr = b.mr };
	assert_ok(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
				       IBV_ACCESS_MW_BIND));
	write_and_check(&near, &gpu, 0, 5000);

	struct ibv_mw *window = bound_window(&gpu, DATA);

	gpu.mr = &(struct ibv_mr){ .rkey = window->rkey };
	write_and_check(&near, &gpu, 9000, 5000);
	gpu.mr = NULL;
	assert_ok(ibv_dealloc_mw(window));
	assert_ok(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, b.buffer, DATA, 0));
	write_and_check(&near, &moved, 0, 5000);
}

TEST(a_dmabuf_is_found_by_its_iova)
{
	int fd;

	begin();
	gpu.address = reserve(2 * CU_GRANULARITY) + CU_GRANULARITY;
	map_handle(gpu.address, 0);
	gpu.bytes = standin_bytes(gpu.address);
	assert_ok(cuMemGetHandleForAddressRange(&fd, gpu.address, 2 * MIB, 1, 0));
	assert_null(ibv_reg_dmabuf_mr(rig.pd, 0, 2 * MIB, 0, fd, ALL_RIGHTS));
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, MIB, 8192, gpu.address, fd, ALL_RIGHTS), EOPNOTSUPP);
	assert_ok(ibv_dereg_mr(
		ibv_reg_dmabuf_mr(rig.pd, MIB, 8192, gpu.address + MIB, fd, ALL_RIGHTS)));
	assert_non_null(gpu.mr =
				ibv_reg_dmabuf_mr(rig.pd, 0, 2 * MIB, gpu.address, fd, ALL_RIGHTS));
	close(fd);
	write_and_check(&near, &gpu, 4096, DATA);
}
