/* SPDX-License-Identifier: MIT */
#pragma once
/* urnic's direct verbs: what only kernel users get from other devices. See urnicdv(7). */
#ifndef URNICDV_H
#define URNICDV_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Whether the device is urnic's. The other calls take only objects of such a device. */
bool urnicdv_is_supported(struct ibv_device *device);

/*
 * Masked atomics, between ibv_wr_start() and ibv_wr_complete(), each followed by ibv_wr_set_sge().
 * The QP needs the send_ops_flags of the plain operation. A peer that is not urnic completes them
 * with IBV_WC_REM_INV_REQ_ERR.
 */

/* If the bits in `compare_mask` equal those of `compare`, sets the bits in `swap_mask` from `swap`.
 */
void urnicdv_wr_masked_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
			       uint64_t compare, uint64_t compare_mask, uint64_t swap,
			       uint64_t swap_mask);

/* Each bit of `boundaries` marks the top bit of a field, out of which nothing carries. */
void urnicdv_wr_masked_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
				 uint64_t add, uint64_t boundaries);

#define URNICDV_MAX_FAST_PAGES 65536

/* A region that covers nothing until urnicdv_wr_reg_mr(). ibv_dereg_mr() frees it. */
struct ibv_mr *urnicdv_alloc_fast_mr(struct ibv_pd *pd, uint32_t max_pages);

struct urnicdv_fast_reg {
	const uint64_t *pages; /* their addresses; read when the request runs, like a send buffer */
	uint32_t page_count;
	uint32_t page_size; /* a power of two, at least 512 */
	uint64_t iova;	    /* its offset within a page is that of the first byte */
	uint64_t length;
	uint32_t key;	 /* the new lkey and rkey: the region's, with any low byte */
	uint32_t access; /* enum ibv_access_flags */
};

/* The opcode of its completion. */
#define URNICDV_WC_REG_MR IBV_WC_DRIVER1

/* Registers in order with the requests around it. Invalidating the key undoes it. */
void urnicdv_wr_reg_mr(struct ibv_qp_ex *qp, struct ibv_mr *mr, const struct urnicdv_fast_reg *reg);

/*
 * Move the QP to ERR, as the kernel's ib_drain_sq() and ib_drain_rq() do. On return each earlier
 * request has completed or flushed, and its completion is in the CQ. Return 0 or an errno.
 */
int urnicdv_drain_sq(struct ibv_qp *qp);
int urnicdv_drain_rq(struct ibv_qp *qp);

/* ibv_req_notify_cq(), and sets *waiting if the CQ holds completions, which will cause no event. */
int urnicdv_req_notify_cq(struct ibv_cq *cq, int solicited_only, bool *waiting);

#ifdef __cplusplus
}
#endif

#endif
