/* What a front end asks of a new QP. */
#pragma once

#include "engine/kinds.h"

struct qp_plan {
	enum qp_kind kind;
	/* What its kind has no use for is NULL. */
	struct pd *pd;
	struct cq_object *send_cq, *recv_cq;
	struct srq_object *srq;

	struct ibv_qp_cap cap;
	uint16_t max_tso_header;
	bool lists_ops;		 /* its send entries need only fit the operations below */
	uint64_t send_ops_flags; /* IBV_QP_EX_WITH_ flags */
	bool signals_all, strips_vlan, blocks_own_multicast;

	union {
		struct {
			struct xrcd *domain;
			bool exists; /* it is one more handle to the QP with this number */
			uint32_t number;
		} xrc; /* QP_XRC_RECV */
		struct {
			struct rss_table *table;
			uint32_t fields;       /* IBV_RX_HASH_ flags */
			const uint8_t *secret; /* RSS_KEY_SIZE bytes */
		} rss;			       /* QP_RSS */
		struct {
			uint32_t count, most_failed; /* see struct dc_initiator */
		} streams;			     /* QP_DC_INITIATOR */
		uint64_t dc_key;		     /* QP_DC_TARGET */
	};
};
