/* How a QP's context names its kind, and its kind of receive queue. */
#pragma once
#include "engine/kinds.h"

enum {
	RQ_OWN,
	RQ_SHARED,
	RQ_NONE = 3
};

/* -1 for a kind that no command makes. */
static inline int service_of_kind(enum qp_kind kind)
{
	switch (kind) {
	case QP_RC:
		return 0;
	case QP_UC:
		return 1;
	case QP_UD:
		return 2;
	case QP_DC_INITIATOR:
		return 5;
	default:
		return -1;
	}
}

/* QP_KINDS if there is none. */
static inline enum qp_kind kind_of_service(uint32_t service)
{
	enum qp_kind kind = 0;

	while (kind < QP_KINDS && service_of_kind(kind) != (int)service)
		kind++;
	return kind;
}
