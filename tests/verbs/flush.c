/* FLUSH, for visibility and for persistence. */
#include "flush.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "rig.h"

#define SIZE 65536

static struct ibv_qp_ex *qp;

static struct ibv_mr *open_flushing(void *memory, unsigned int qp_rights, unsigned int mr_rights)
{
	struct ibv_mr *mr = ibv_reg_mr(rig.pd, memory, SIZE, ALL_RIGHTS | mr_rights);

	assert_non_null(mr);
	rig.attr.qp_access_flags |= qp_rights;
	qp = open_extended(WITH_FLUSH | IBV_QP_EX_WITH_RDMA_WRITE);
	return mr;
}

static int flush(const struct ibv_mr *mr, size_t offset, size_t length, uint8_t type, uint8_t level)
{
	ibv_wr_start(qp);
	wr_flush(qp, mr->rkey, (uintptr_t)mr->addr + offset, length, type, level);
	return ibv_wr_complete(qp);
}

static void write_and_flush(const struct ibv_mr *mr, uint8_t type, uint8_t level)
{
	ibv_wr_start(qp);
	qp->wr_flags = 0;
	ibv_wr_rdma_write(qp, mr->rkey, (uintptr_t)mr->addr);
	with_data(qp, 0, SIZE);
	qp->wr_flags = IBV_SEND_SIGNALED;
	qp->wr_id = 7;
	wr_flush(qp, mr->rkey, (uintptr_t)mr->addr, SIZE, type, level);
	assert_ok(ibv_wr_complete(qp));

	struct ibv_wc wc = done(a.cq);

	assert_true(wc.wr_id == 7 && (int)wc.opcode == WC_FLUSH);
	assert_memory_equal(mr->addr, a.buffer, SIZE);
}

TEST(a_flush_completes_after_the_writes_before_it)
{
	struct ibv_mr *mr = open_flushing(b.buffer, ACCESS_GLOBAL, ACCESS_GLOBAL);

	for (unsigned int round = 0; round < 20; round++) {
		fill(a.buffer, SIZE, round);
		write_and_flush(mr, GLOBAL, round % 2);
	}
	assert_ok(flush(mr, 0, 12345678, GLOBAL, WHOLE_REGION));
	done(a.cq);
}

/* How many KiB of the mapping at `start` have yet to be written to its file. */
static long dirty_kib(const void *start)
{
	FILE *maps = fopen("/proc/self/smaps", "r");
	char line[512], first[32];
	bool within = false;
	long sum = 0;

	snprintf(first, sizeof(first), "%lx-", (unsigned long)start);
	while (fgets(line, sizeof(line), maps) && !(within && !strncmp(line, "VmFlags", 7))) {
		within |= !strncmp(line, first, strlen(first));
		if (within && strstr(line, "_Dirty:"))
			sum += strtol(strchr(line, ':') + 1, NULL, 10);
	}
	fclose(maps);
	return sum;
}

TEST(a_persistent_flush_writes_the_pages_to_their_file)
{
	char path[] = "/var/tmp/urnic-flush-XXXXXX";
	int fd = mkstemp(path);
	struct statfs system;

	assert_true(fd >= 0 && !unlink(path) && !ftruncate(fd, SIZE) && !fstatfs(fd, &system));

	void *file = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	/* The wait for the disk must use none of these. */
	rig.attr.rnr_retry = 0;

	struct ibv_mr *mr = open_flushing(file, ACCESS_GLOBAL | ACCESS_PERSISTENT,
					  ACCESS_GLOBAL | ACCESS_PERSISTENT);

	for (unsigned int level = RANGE; level <= WHOLE_REGION; level++) {
		fill(a.buffer, SIZE, level);
		write_and_flush(mr, GLOBAL | PERSISTENT, (uint8_t)level);
		/* A file in memory has nowhere to go, and stays dirty. */
		assert_int_equal(dirty_kib(file), system.f_type == TMPFS_MAGIC ? SIZE / 1024 : 0);
	}
	assert_true(!ibv_dereg_mr(mr) && !munmap(file, SIZE) && !close(fd));
}

TEST(memory_without_a_file_is_not_persistent)
{
	int fd = memfd_create("volatile", 0), both = PROT_READ | PROT_WRITE;

	assert_ok(ftruncate(fd, SIZE));
	open_pair();

	void *memories[] = { mmap(NULL, SIZE, both, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
			     mmap(NULL, SIZE, both, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
			     mmap(NULL, SIZE, both, MAP_SHARED, fd, 0) };

	for (size_t i = 0; i < sizeof(memories) / sizeof(memories[0]); i++) {
		assert_null(ibv_reg_mr(rig.pd, memories[i], SIZE, ALL_RIGHTS | ACCESS_PERSISTENT));
		assert_int_equal(errno, EINVAL);
		assert_ok(munmap(memories[i], SIZE));
	}
	close(fd);
}

TEST(a_flush_needs_the_regions_right_and_range)
{
	struct ibv_mr *mr =
		open_flushing(b.buffer, ACCESS_GLOBAL | ACCESS_PERSISTENT, ACCESS_GLOBAL);

	assert_ok(flush(mr, 0, 8, PERSISTENT, RANGE));
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	reconnect();
	assert_ok(flush(mr, 8, SIZE, GLOBAL, RANGE));
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
}

TEST(a_flush_needs_the_qps_right)
{
	assert_ok(flush(open_flushing(b.buffer, 0, ACCESS_GLOBAL), 0, 8, GLOBAL, RANGE));
	expect(a.cq, IBV_WC_REM_INV_REQ_ERR);
}

TEST(a_flush_of_no_known_kind_is_not_posted)
{
	struct ibv_mr *mr = open_flushing(b.buffer, ACCESS_GLOBAL, ACCESS_GLOBAL);

	assert_int_equal(flush(mr, 0, 8, 0, RANGE), EINVAL);
	assert_int_equal(flush(mr, 0, 8, 4, RANGE), EINVAL);
	assert_int_equal(flush(mr, 0, 8, GLOBAL, 2), EINVAL);
	assert_true(stays_empty(a.cq));
}

TEST(a_flush_takes_a_data_setter_and_leaves_those_bytes_alone)
{
	struct ibv_mr *mr = open_flushing(b.buffer, ACCESS_GLOBAL, ACCESS_GLOBAL);

	memset(a.buffer, 0, 64);
	memset(b.buffer, 7, 64);
	ibv_wr_start(qp);
	wr_flush(qp, mr->rkey, (uintptr_t)mr->addr, 64, GLOBAL, RANGE);
	with_data(qp, 0, 64);
	wr_flush(qp, mr->rkey, (uintptr_t)mr->addr, 64, GLOBAL, RANGE);
	ibv_wr_set_sge_list(qp, 0, NULL);
	assert_ok(ibv_wr_complete(qp));
	assert_int_equal(done(a.cq).opcode, WC_FLUSH);
	assert_int_equal(done(a.cq).opcode, WC_FLUSH);
	assert_true(all_zero(a.buffer, 64) && b.buffer[0] == 7);
}
