/*
 * What a card's provider in rdma-core 65 does differently from the others: the sizes of its queues,
 * its errnos, and the fields that it writes into a completion. The card's figures, and which verbs
 * it has, are in abi/model.h.
 */
#pragma once

#include <infiniband/verbs.h>
#include <unistd.h>

#include "abi/settings.h"
#include "objects/qp_plan.h"

/* What a new QP gets. */
struct qp_shape {
	struct ibv_qp_cap cap; /* what the program is told; its queues hold just so many requests */
	/* What one request may have, where that is more than the program is told. */
	uint32_t send_sge, recv_sge, inline_bytes;
	uint64_t pinned; /* the bytes that count against RLIMIT_MEMLOCK */
};

/* What a new SRQ gets. */
struct srq_shape {
	uint32_t max_wr, max_sge;
	uint64_t pinned;
};

/* What a new or resized CQ gets. */
struct cq_shape {
	uint32_t cqe;
	uint64_t pinned;
};

/*
 * Why a post is refused. Providers differ in the errno, so the builders return one of these in its
 * place, and the verb translates it with post_result().
 */
enum refusal {
	REFUSED_FULL = 4096, /* above every errno */
	REFUSED_SGES,
	REFUSED_INLINE,
	REFUSED_OPCODE,
	REFUSED_STATE,
};

/* What the verb returns for each of those. 0 stands for the usual ENOMEM or EINVAL. */
struct post_errors {
	int full, sges, inline_data, opcode, state;
};

enum post_verb {
	POST_SEND,
	POST_BATCH, /* ibv_wr_complete() */
	POST_RECV,
	POST_VERBS,
};

/* The fields of a struct ibv_wc beyond wr_id, status and qp_num. */
enum wc_field {
	WC_OPCODE = 1 << 0,
	WC_VENDOR_ERR = 1 << 1,
	WC_BYTE_LEN = 1 << 2,
	WC_IMM_DATA = 1 << 3, /* even where the message has none */
	WC_SRC_QP = 1 << 4,
	WC_FLAGS = 1 << 5,
	WC_SL = 1 << 6,
	WC_PATH = 1 << 7, /* slid, dlid_path_bits and pkey_index */
	WC_ALL = 0xff,
};

enum wc_kind {
	WC_SENT,     /* a request that brings nothing back */
	WC_FETCHED,  /* a READ or an atomic */
	WC_RECEIVED, /* a receive without a GRH */
	WC_ROUTED,   /* a receive with one */
	WC_FAILED,
	WC_KINDS,
};

/* Sets of enum wc_field. A field that is in neither keeps what the program had there. */
struct wc_fields {
	uint8_t written, zeroed;
};

struct provider {
	/* The plan is within the card's limits. The results are cut to those afterwards. */
	struct qp_shape (*shape_qp)(const struct qp_plan *plan);
	struct srq_shape (*shape_srq)(uint32_t max_wr, uint32_t max_sge);
	struct cq_shape (*shape_cq)(uint32_t cqe);
	/* Where the inline limit depends on the QP. May be NULL. */
	uint32_t (*most_inline)(const struct qp_plan *plan);
	/* Where depth and entry size share a budget, the most requests that fit. May be NULL. */
	uint32_t (*most_sends)(const struct qp_plan *plan);

	struct post_errors errors[POST_VERBS];
	struct wc_fields completions[WC_KINDS];

	uint16_t lacking_ops;	     /* a bit for each enum wqe_op */
	uint16_t lacking_batch_ops;  /* those that only ibv_wr_*() lacks */
	uint64_t lacking_wc_flags;   /* of an extended CQ */
	uint64_t longest_window;     /* in bytes; 0 for any */
	uint8_t doorbells_per_page;  /* queues that share a pinned page of records; 0 for no such */
	bool lacks_create_flags;     /* of a QP */
	bool flags_grh_on_connected; /* an RC or UC receive has IBV_WC_GRH */
	bool ignores_inline_on_reads; /* and on atomics */
	bool checks_atomics_at_post;  /* their alignment and their length */
	bool takes_any_mtu;	      /* a path MTU may exceed the interface's */
	bool raises_missed_events;    /* arming counts the completions since the last event */
	bool rings_by_write;	      /* its doorbell is a write(), which checks credentials */
};

extern const struct provider own_provider, mlx5_provider, irdma_provider, bnxt_re_provider,
	qedr_provider, rxe_provider;

/* That of this process's card. Without one, urnic has mlx5's sizes and the man pages' errnos. */
const struct provider *provider(void);

/* Whether a known card's own rules hold. If not, --strict applies the rule of the strictest. */
static inline bool provider_is_known(void)
{
	return settings_get()->model.driver != DRIVER_OTHER;
}

/* The provider's shapes, within the card's limits. */
struct qp_shape provider_shape_qp(const struct qp_plan *plan);
struct srq_shape provider_shape_srq(uint32_t max_wr, uint32_t max_sge);
struct cq_shape provider_shape_cq(uint32_t cqe);

uint32_t provider_most_inline(const struct qp_plan *plan);

/* The wc_flags that each receive of a connected QP has. */
uint8_t provider_recv_flags(void);

int provider_errno(enum post_verb verb, enum refusal refusal) __attribute__((cold));

/* What the verb returns for a builder's result, which is 0, an errno or an enum refusal. */
static inline int post_result(enum post_verb verb, int result)
{
	return likely(result < REFUSED_FULL) ? result : provider_errno(verb, result);
}

/* For a known one. Writes into the program's `to` those fields of a completion that the provider
 * writes. */
void provider_write_wc(struct ibv_wc *to, const struct ibv_wc *from);

/* For the shapes: a card pins whole pages. */
static inline uint64_t whole_pages(uint64_t bytes)
{
	return align_up(bytes, (uint64_t)getpagesize());
}
