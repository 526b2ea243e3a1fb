/* Regions that lie at no address of the program's: those from a descriptor, and null regions. */
#include <fcntl.h>
#include <sys/mman.h>

#include "rig.h"

#define FILE_SIZE 300000
#define OFFSET 5000
#define LENGTH 200000
#define IOVA (0x70000000 + OFFSET % 4096)

static int new_file(void)
{
	int fd = memfd_create("buffer", MFD_CLOEXEC);

	assert_ok(ftruncate(fd, FILE_SIZE));
	return fd;
}

TEST(a_descriptors_region_is_written_read_and_added_to_after_the_descriptor_is_closed)
{
	int fd = new_file(), copy = dup(fd);
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(rig.pd, OFFSET, LENGTH, IOVA, copy, ALL_RIGHTS);
	struct ibv_sge from = span(&a, 0, LENGTH), old = span(&a, LENGTH, 8);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &from, 0);
	uint64_t sum;

	assert_true(mr && !close(copy));
	open_pair();
	wr.wr.rdma.remote_addr = IOVA;
	wr.wr.rdma.rkey = mr->rkey;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_int_equal(pread(fd, b.buffer, FILE_SIZE, 0), FILE_SIZE);
	assert_memory_equal(b.buffer + OFFSET, a.buffer, LENGTH);
	assert_true(all_zero(b.buffer, OFFSET) &&
		    all_zero(b.buffer + OFFSET + LENGTH, FILE_SIZE - OFFSET - LENGTH));

	wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &old, 0);
	wr.wr.atomic.remote_addr = IOVA;
	wr.wr.atomic.compare_add = 5;
	wr.wr.atomic.rkey = mr->rkey;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_int_equal(pread(fd, &sum, 8, OFFSET), 8);
	assert_int_equal(sum, *(uint64_t *)a.buffer + 5);

	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE,
				     &(struct ibv_sge){ IOVA + 8, 1000, mr->lkey }, FILE_SIZE)));
	done(a.cq);
	assert_memory_equal(b.buffer + FILE_SIZE, a.buffer + 8, 1000);
	assert_true(!ibv_dereg_mr(mr) && !close(fd));
}

TEST(a_file_that_shrinks_under_its_region_gives_an_error)
{
	int fd = new_file();
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(rig.pd, 0, LENGTH, 0, fd, ALL_RIGHTS);

	open_pair();
	assert_true(mr && !ftruncate(fd, 0) && !close(fd));
	assert_ok(
		post(a.qp, request(IBV_WR_RDMA_WRITE, &(struct ibv_sge){ 0, 1000, mr->lkey }, 0)));
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
}

TEST(a_probe_for_gpu_memory_fails_and_so_does_a_wrong_request)
{
	int fd = new_file(), pipes[2];

	assert_ok(pipe(pipes));
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, 0, 0, -1, 0), EOPNOTSUPP);
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, 4096, 0, -1, IBV_ACCESS_LOCAL_WRITE), EOPNOTSUPP);
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, 8, 0, 9999, 0), EBADF);
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, 8, 0, pipes[0], 0), EINVAL);
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, FILE_SIZE + 1, 0, fd, 0), EINVAL);
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, 8, 1, fd, 0), EINVAL);
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, 8, 0, fd, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, 8, 0, fd, IBV_ACCESS_ON_DEMAND), EINVAL);
	assert_true(!close(fd) && !close(pipes[0]) && !close(pipes[1]));
}

TEST(a_null_region_sends_zeros_and_swallows_what_it_receives)
{
	struct ibv_mr *null = ibv_alloc_null_mr(rig.pd);

	assert_true(null && null->length == SIZE_MAX);
	open_pair();

	struct ibv_sge mixed[] = { span(&a, 0, 100), { 0, 70001, null->lkey }, span(&a, 100, 100) };
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, mixed, 0);

	memset(b.buffer, 1, 100000);
	wr.num_sge = 3;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_true(all_zero(b.buffer + 100, 70001));
	assert_memory_equal(b.buffer + 70101, a.buffer + 100, 100);

	memset(b.buffer, 0, 100000);
	assert_ok(post_recv(b.qp, 1, (struct ibv_sge){ (uintptr_t)b.buffer, 100000, null->lkey }));
	post_op(IBV_WR_SEND, 0, 100000);
	assert_int_equal(done(b.cq).byte_len, 100000);
	done(a.cq);
	assert_true(all_zero(b.buffer, 100000));

	wr.wr.rdma.rkey = null->lkey;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_true(all_zero(b.buffer, 100000));

	struct ibv_sge sge = span(&a, 0, 70001);

	wr = request(IBV_WR_RDMA_READ, &sge, 0);
	wr.wr.rdma.rkey = null->lkey;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_true(all_zero(a.buffer, 70001));
	assert_int_equal(ibv_rereg_mr(null, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_RIGHTS),
			 IBV_REREG_MR_ERR_INPUT);
	assert_ok(ibv_dereg_mr(null));
}
