/*
 * Work that must not grow with the size of the process. Nothing is timed: each test takes away what
 * the slow way would need.
 */
#include <sys/mman.h>

#include "check.h"
#include "filter.h"

#define MAPPINGS 2000

static bool can_register(struct ibv_pd *pd, void *start, size_t size, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, start, size, access);

	require(mr ? !ibv_dereg_mr(mr) : errno == EFAULT);
	return mr;
}

CHILD_TEST(without_procmap_query_registration_checks_rights_and_reads_no_listing)
{
	size_t page = (size_t)getpagesize();
	struct ibv_pd *pd = open_pd();
	char *pages = mmap(NULL, MAPPINGS * page, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *read_only = pages + 100 * page, *closed = pages + 200 * page,
	     *hole = pages + 300 * page;

	/* Neighbours that differ in a flag stay separate mappings. */
	for (size_t i = 0; i < MAPPINGS; i += 2)
		require(!madvise(pages + i * page, page, MADV_DONTDUMP));
	require(!mprotect(read_only, page, PROT_READ) && !mprotect(closed, page, PROT_NONE));
	require(!munmap(hole, page));
	write_pattern((uint8_t *)pages, 100 * page, 1);

	/* As before Linux 6.11. */
	fail_system_call(SYS_ioctl, ENOTTY);
	require(!can_register(pd, read_only - page, 3 * page, IBV_ACCESS_LOCAL_WRITE));
	require(!can_register(pd, closed - page, 3 * page, 0));
	require(!can_register(pd, hole - page, 3 * page, 0));
	require(!can_register(pd, hole - 1, 2, 0));

	fail_system_call(SYS_read, EIO);
	require(can_register(pd, pages + 1, 100 * page - 1, EVERY_RIGHT));
	require(can_register(pd, read_only - page, 3 * page, 0));
	require(can_register(pd, pages + (MAPPINGS - 1) * page, page, EVERY_RIGHT));
	require(has_pattern((uint8_t *)pages, 100 * page, 1));
}

#define QPS 511
#define ENTRIES (QPS * QUEUE_DEPTH)

static char *ring;
static size_t ring_size;

static void *allocate_ring(struct ibv_pd *pd, void *context, size_t size, size_t alignment,
			   uint64_t resource)
{
	(void)pd, (void)context, (void)alignment, (void)resource;
	ring_size = size;
	return ring = shared_memory(size);
}

static void free_ring(struct ibv_pd *pd, void *context, void *memory, uint64_t resource)
{
	(void)pd, (void)context, (void)resource;
	munmap(memory, ring_size);
}

static struct ibv_cq *cq_in_our_memory(struct ibv_pd *pd)
{
	struct ibv_parent_domain_init_attr domain = {
		.pd = pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS,
		.alloc = allocate_ring,
		.free = free_ring,
	};
	struct ibv_cq_init_attr_ex init = {
		.cqe = ENTRIES,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
		.parent_domain = ibv_alloc_parent_domain(pd->context, &domain),
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(pd->context, &init);

	require(cq && ring);
	return ibv_cq_ex_to_cq(cq);
}

/* Its completions have the wr_ids from `first` on. */
static struct ibv_qp *qp_with_flushed_receives(struct ibv_pd *pd, struct ibv_cq *cq, uint64_t first)
{
	struct ibv_qp *qp = new_qp(pd, cq);
	struct ibv_recv_wr *bad;

	connect_qp(qp, qp->qp_num, BUSY_HOST_TIMEOUT);
	for (uint64_t i = 0; i < QUEUE_DEPTH; i++)
		require(!ibv_post_recv(qp, &(struct ibv_recv_wr){ first + i }, &bad));
	require(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	return qp;
}

static void expect_flushes(struct ibv_cq *cq, uint64_t first)
{
	struct ibv_wc wc;

	for (uint64_t i = 0; i < QUEUE_DEPTH; i++)
		require(ibv_poll_cq(cq, 1, &wc) == 1 && wc.wr_id == first + i);
}

CHILD_TEST(destroying_a_qp_on_a_full_cq_touches_only_its_own_completions)
{
	static struct ibv_qp *qps[QPS];
	struct ibv_pd *pd = open_pd();
	struct ibv_cq *cq = cq_in_our_memory(pd);

	for (int i = 0; i < QPS; i++)
		qps[i] = qp_with_flushed_receives(pd, cq, i * QUEUE_DEPTH);

	/* The ring's second quarter has only completions of the first half of the QPs. */
	require(!mprotect(ring + ring_size / 4, ring_size / 4, PROT_NONE));
	for (int i = QPS / 2 + 2; i < QPS; i += 2)
		require(!ibv_destroy_qp(qps[i]));
	require(!mprotect(ring, ring_size, PROT_READ | PROT_WRITE));

	/* The places that they had are free again. */
	for (int i = QPS; i < QPS + 100; i++)
		qp_with_flushed_receives(pd, cq, i * QUEUE_DEPTH);
	for (int i = 0; i < QPS + 100; i++)
		if (i < QPS / 2 + 2 || i >= QPS || (i - QPS / 2) % 2)
			expect_flushes(cq, i * QUEUE_DEPTH);
	require(!ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 }));
}
