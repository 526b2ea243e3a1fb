/* Finding out which pages a region reaches. The rig's pair is open. */
#pragma once

#include <sys/mman.h>

#include "verbs/rig.h"

#define PAGE ((size_t)getpagesize())
#define PROBE 100

static struct ibv_mr *region;

static inline uint8_t *map_at(void *address, size_t size, int byte)
{
	uint8_t *start = mmap(address, size, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	assert_ptr_not_equal(start, MAP_FAILED);
	return memset(start, byte, size);
}

/* The byte that a send from this address delivers. */
static inline uint8_t sent_from(uintptr_t address)
{
	struct ibv_sge sge = { address, PROBE, region->lkey };

	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE, &sge, 0)));
	done(a.cq);
	assert_int_equal(b.buffer[0], b.buffer[PROBE - 1]);
	return b.buffer[0];
}

static inline enum ibv_wc_status try_write(uintptr_t address, uint32_t rkey, int byte)
{
	struct ibv_sge sge = span(&a, 0, PROBE);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	memset(a.buffer, byte, PROBE);
	wr.wr.rdma.remote_addr = address;
	wr.wr.rdma.rkey = rkey;
	assert_ok(post(a.qp, wr));
	return next_wc(a.cq).status;
}

#define write_to(address, rkey, byte) assert_ok(try_write((uintptr_t)(address), rkey, byte))

/* The region's page had an 'o' at each address, and the program has since put an 'n' there. */
static inline void expect_old_page(const volatile uint8_t *page)
{
	assert_int_equal(sent_from((uintptr_t)page), 'o');
	write_to(page, region->rkey, 'w');
	assert_int_equal(*page, 'n');
	assert_int_equal(sent_from((uintptr_t)page), 'w');
}
