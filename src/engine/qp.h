/* A QP's life in its engine. */
#pragma once

#include "engine/state.h"

/* The caller has set the QP's queues, CQs, kind, PD and key table. `index` is free. */
void qp_attach(struct engine *engine, struct qp *qp, uint32_t index);
/* The same for an XRC responder, which is not found by its number, and has no queues. */
void qp_init(struct engine *engine, struct qp *qp, uint32_t qpn);
/* Withdraws its completions too. The engine keeps no pointer to it. */
void qp_detach(struct qp *qp);

/*
 * Applies a modification that qp_check_modify() has passed. `route` is IBV_QP_AV's, resolved.
 */
void qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
	       const struct route *route);

/* Copies those of the masked attributes that a QP only keeps. */
void qp_store_attributes(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, unsigned int mask);

/*
 * Gives a reliable responder zeroed memory, before it gets a max_dest_rd_atomic that needs more
 * than it has. `count` is a power of two, from MIN_RESOURCES on. The memory stays the caller's to
 * free.
 */
void qp_give_resources(struct qp *qp, struct resource *resources, uint32_t count);

/* Fills in all but `cap`. */
void qp_query(const struct qp *qp, struct ibv_qp_attr *attr);
