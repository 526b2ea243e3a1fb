/*
 * Gives the verbs.h of rdma-core 39 to 43 what 44 added, so that the sources need no conditions.
 * CMake puts this folder on the include path only for those versions.
 */
#pragma once
#pragma GCC system_header

/*
 * struct ibv_qp_ex gains wr_atomic_write after its last member, wr_abort. The header names that
 * member twice: first to declare it, where we add ours, and then to call it.
 */
#define wr_abort COMPAT_USE(__COUNTER__)
#define COMPAT_USE(count) COMPAT_PASTE(count)
#define COMPAT_PASTE(count) COMPAT_USE_##count
/* clang-format off */
#define COMPAT_USE_0 wr_abort)(struct ibv_qp_ex *qp); \
	void (*wr_atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t va, const void *value); \
	void (*unused
/* clang-format on */
#define COMPAT_USE_1 wr_abort
#include_next <infiniband/verbs.h>
#undef wr_abort

#define IBV_WC_ATOMIC_WRITE ((enum ibv_wc_opcode)9)
#define IBV_WR_ATOMIC_WRITE ((enum ibv_wr_opcode)15)
#define IBV_QP_EX_WITH_ATOMIC_WRITE (1 << 12)

static inline void ibv_wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t va,
				       const void *value)
{
	qp->wr_atomic_write(qp, rkey, va, value);
}
