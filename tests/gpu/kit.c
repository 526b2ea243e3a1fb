#include "kit.h"

#include <sched.h>

static unsigned long begun_at_stall;

void start_gpu(int device)
{
	assert_ok(cuInit(0));
	standin_pause(false);
	for (int each = 0; each < CU_DEVICES; each++)
		assert_ok(cuDevicePrimaryCtxReset_v2(each));
	use_gpu(device);
}

void use_gpu(int device)
{
	struct cu_context *context;

	assert_ok(cuDevicePrimaryCtxRetain(&context, device));
	assert_ok(cuCtxSetCurrent(context));
}

void open_gpu_pair(int device)
{
	start_gpu(device);
	open_pair();
}

uint64_t allocate(size_t size)
{
	uint64_t address;

	assert_ok(cuMemAlloc_v2(&address, size));
	memset(standin_bytes(address), 0, size);
	return address;
}

uint64_t reserve(size_t size)
{
	uint64_t address;

	assert_ok(cuMemAddressReserve(&address, size, 0, 0, 0));
	return address;
}

void map_handle(uint64_t address, int device)
{
	unsigned long long handle;

	assert_ok(cuMemCreate(&handle, CU_GRANULARITY, &(struct cu_properties){ .device = device },
			      0));
	assert_ok(cuMemMap(address, CU_GRANULARITY, 0, handle, 0));
	assert_ok(cuMemSetAccess(address, CU_GRANULARITY, NULL, 1));
}

struct buffer registered(uint64_t address, size_t size)
{
	struct ibv_mr *mr =
		ibv_reg_mr(rig.pd, (void *)address, size, ALL_RIGHTS | IBV_ACCESS_MW_BIND);

	assert_non_null(mr);
	return (struct buffer){ .address = address, .bytes = standin_bytes(address), .mr = mr };
}

struct buffer in_gpu(size_t size)
{
	return registered(allocate(size), size);
}

struct buffer in_host(struct end *end)
{
	memset(end->buffer, 0, BUFFER_SIZE);
	return (struct buffer){ .address = (uintptr_t)end->buffer,
				.bytes = end->buffer,
				.mr = end->mr };
}

struct ibv_sge part(const struct buffer *buffer, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ .addr = buffer->address + offset,
				 .length = length,
				 .lkey = buffer->mr->lkey };
}

struct ibv_send_wr aimed(enum ibv_wr_opcode opcode, struct ibv_sge *sge, const struct buffer *at,
			 size_t offset)
{
	struct ibv_send_wr wr = request(opcode, sge, 0);

	wr.wr.rdma.remote_addr = at->address + offset;
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.rkey = at->mr->rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.rkey = at->mr->rkey;
	}
	return wr;
}

void move(enum ibv_wr_opcode opcode, const struct buffer *local, const struct buffer *remote,
	  size_t offset, uint32_t length)
{
	struct ibv_sge sge = part(local, offset, length);

	assert_ok(post(a.qp, aimed(opcode, &sge, remote, offset)));
}

void write_and_check(const struct buffer *from, const struct buffer *to, size_t offset,
		     uint32_t length)
{
	struct ibv_sge sge = part(from, 0, length);

	assert_ok(post(a.qp, aimed(IBV_WR_RDMA_WRITE, &sge, to, offset)));
	done(a.cq);
	assert_memory_equal(to->bytes + offset, from->bytes, length);
}

struct ibv_mw *bound_window(const struct buffer *buffer, size_t length)
{
	struct ibv_mw *window = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = { .mr = buffer->mr,
						   .addr = buffer->address,
						   .length = length,
						   .mw_access_flags = IBV_ACCESS_REMOTE_WRITE } };

	assert_ok(ibv_bind_mw(b.qp, window, &bind));
	done(b.cq);
	return window;
}

void stall_gpu(void)
{
	standin_pause(true);
	begun_at_stall = standin_counts().begun;
}

void await_stalled_copy(void)
{
	await(standin_counts().begun > begun_at_stall);
}

uint64_t load_word(const void *word)
{
	return __atomic_load_n((const uint64_t *)word, __ATOMIC_ACQUIRE);
}

bool spin_until(const void *word, uint64_t value)
{
	for (double began = seconds(); load_word(word) != value; sched_yield())
		if (seconds() - began > 60)
			return false;
	return true;
}
