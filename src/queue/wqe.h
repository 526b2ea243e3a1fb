/* Work queue entries: what a front end writes, and the engine only reads. */
#pragma once

#include <infiniband/verbs.h>

#include "wire/route.h"

enum wqe_op {
	WQE_SEND,
	WQE_SEND_IMM,
	WQE_SEND_INV,
	WQE_WRITE,
	WQE_WRITE_IMM,
	/* These wait for a response. */
	WQE_READ,
	WQE_COMPARE_SWAP,
	WQE_FETCH_ADD,
	WQE_ATOMIC_WRITE,
	WQE_FLUSH,
	/* These send nothing. */
	WQE_BIND,
	WQE_REGISTER,
	WQE_NOP,
	WQE_DUMP, /* reads its scatter list, and does nothing with it */
	WQE_COPY,
	/* And these may have to wait: see engine/local.h. */
	WQE_INVALIDATE,
	WQE_LAYOUT,
	WQE_WAIT,
	/* Only for a raw packet QP or a UD QP. */
	WQE_TSO,

	WQE_OPS,
};

enum wqe_flag {
	WQE_FENCE = IBV_SEND_FENCE,
	WQE_SIGNALLED = IBV_SEND_SIGNALED,
	WQE_SOLICITED = IBV_SEND_SOLICITED,
	WQE_INLINE = IBV_SEND_INLINE, /* the bytes themselves take the place of `sge` */
	WQE_CHECKSUM = IBV_SEND_IP_CSUM,
	WQE_BIG_ENDIAN = 1 << 5,  /* an atomic stores what it has fetched in that order */
	WQE_RENDEZVOUS = 1 << 6,  /* see queue/rendezvous.h */
	WQE_RAW = WQE_RENDEZVOUS, /* without tag matching: it completes as IBV_WC_DRIVER2 */
	WQE_MASKED = 1 << 7,	  /* an atomic with masks; its `length` is 4 or 8 */
};

/* The target of a WRITE, a READ or an atomic. */
struct wqe_remote {
	uint64_t va;
	uint32_t rkey;
	uint32_t srq;		    /* on XRC, also for a SEND */
	uint64_t swap_add, compare; /* an atomic's operands; `swap_add` is also a flush's length */
	uint64_t swap_mask, compare_mask; /* an add's field boundaries are in `swap_mask` */
};

/* Keys, not pointers: the objects may be gone by the time that the entry runs. */
struct wqe_bind {
	uint32_t key;	     /* the window's or the fast region's new key */
	uint32_t region_key; /* the region that a window is bound to */
	uint32_t access;     /* IBV_ACCESS_ flags */
	uint32_t page_count;
	uint64_t iova, length; /* the range that the new key covers */
	const uint64_t *pages; /* of a fast region: the program's list of `page_count` */
	uint8_t page_shift;    /* each page has 1 << page_shift bytes */
	uint8_t window_type;   /* 1 or 2 */
};

/* A part of an indirect key. It has the shape of a scatter entry. */
struct key_piece {
	uint64_t iova;
	union {
		uint32_t length; /* in a list */
		struct { /* interleaved: each round takes `bytes`, and `iova` moves by `stride` */
			uint16_t bytes, stride;
		};
	};
	uint32_t key; /* the lkey of a plain region */
};

enum layout_change {
	LAYOUT_ACCESS = 1 << 0,
	LAYOUT_PIECES = 1 << 1, /* also `count`, `rounds` and `offset` */
	LAYOUT_IOVA = 1 << 2,
	LAYOUT_LENGTH = 1 << 3,
	LAYOUT_VALIDATE = 1 << 4,
	LAYOUT_ALL = (1 << 5) - 1,
	LAYOUT_IF_INVALID = 1 << 5, /* it fails if the key is valid */
};

/* Changes an indirect key. The pieces take the place of the entry's scatter list. */
struct wqe_layout {
	uint32_t key;	  /* with the tag that it has from now on */
	uint32_t changes; /* enum layout_change: which of the rest count */
	uint32_t access;  /* IBV_ACCESS_ flags */
	uint32_t count;	  /* of the pieces */
	uint32_t rounds;  /* how often they are interleaved; 0 for a list */
	uint32_t offset;  /* of the key's first byte, from the start of the first piece */
	uint64_t iova, length;
};

/* Holds the queue up until the counter has reached `until`. Both wrap. */
struct wqe_wait {
	const uint32_t *counter; /* the front end's, which outlives the QP; atomic */
	uint32_t until;
};

/* A copy within the program's memory. The lengths are the entry's. */
struct wqe_copy {
	struct ibv_sge from, to;
};

/* A copy, as on a card, so that the address handle may go once the request is posted. */
struct wqe_datagram {
	struct route route;
	uint32_t qpn, qkey;	   /* of the destination */
	uint32_t static_kbps;	   /* 0 for the port's own rate */
	uint16_t header_size, mss; /* with TSO; the header is then the last thing in the entry */
};

/* Whom a DC request is for: see wq_dc_peer(). */
struct dc_peer {
	struct route route;
	uint64_t key;	      /* the target's access key */
	uint32_t qpn;	      /* and its number */
	uint32_t static_kbps; /* 0 for the port's own rate */
	uint16_t stream;      /* of an initiator that has streams */
};

/* The header is a copy, at the end of the entry. */
struct wqe_tso {
	const uint8_t *header;
	uint16_t header_size, mss; /* in bytes; `mss` is each segment's payload */
};

struct send_wqe {
	uint64_t wr_id; /* the program's, for the completion */
	uint8_t op;	/* enum wqe_op */
	uint8_t flags;	/* enum wqe_flag */
	uint8_t num_sge;
	uint8_t status;	 /* an error that its poster has found, to report in its turn */
	uint32_t length; /* of the whole message, in bytes */
	uint32_t imm;	 /* in host order; or the key to invalidate, or a flush's FETH */
	union {
		struct wqe_remote remote;
		struct wqe_bind bind;
		struct wqe_datagram datagram;
		struct wqe_tso tso;
		struct wqe_layout layout;
		struct wqe_wait wait;
		struct wqe_copy copy;
	};
	struct ibv_sge sge[];
};

struct recv_wqe {
	uint64_t wr_id;
	uint32_t num_sge;
	uint32_t length; /* the sum of the entries' bytes; it saturates */
	struct ibv_sge sge[];
};

static inline void wqe_set_piece(struct send_wqe *wqe, uint32_t index, struct key_piece piece)
{
	memcpy(&wqe->sge[index], &piece, sizeof(piece));
}

/* Whether it completes by a response of its own, and not by an ACK. */
static inline bool wqe_awaits_response(const struct send_wqe *wqe)
{
	return wqe->op >= WQE_READ && wqe->op <= WQE_FLUSH;
}

static inline bool wqe_is_atomic(const struct send_wqe *wqe)
{
	return wqe->op == WQE_COMPARE_SWAP || wqe->op == WQE_FETCH_ADD;
}

/* Whether it runs without sending a packet. */
static inline bool wqe_is_local(const struct send_wqe *wqe)
{
	return wqe->op >= WQE_BIND && wqe->op < WQE_TSO;
}
