/*
 * The receiving side of XRC. For each receive QP that sends it requests, an engine has a responder
 * of its own: an RC QP that follows the shared record before each packet, and updates it after.
 * Only the packet with the expected PSN moves the record, and it goes to one lane, so the lanes
 * need no lock between them.
 */
#pragma once

#include "abi/xrc_target.h"
#include "engine/state.h"

struct xrc_responder {
	struct qp qp;
	uint32_t version; /* of the settings that `qp` has, unless it is in RESET */
	uint16_t life;
	struct resource resources[MAX_RD_ATOMIC];
	uint64_t receive[(sizeof(struct recv_wqe) + MAX_SGE * sizeof(struct ibv_sge)) /
			 sizeof(uint64_t)];
};

/* The owner zeroes it, and sets the first three. Only the pages that are reached cost memory. */
struct xrc_engine {
	struct xrc_target *targets;
	struct key_table *keys;
	/* The target has an event, or has failed. Its holders and responders must hear of that. */
	void (*announce)(struct engine *engine, uint32_t target);
	uint32_t count;			  /* of `in_use` */
	uint16_t in_use[MAX_XRC_TARGETS]; /* the numbers whose responder has been set up */
	struct xrc_responder responders[MAX_XRC_TARGETS];
};

#define for_each_xrc_responder(qp, xrc)                            \
	for (uint32_t at_ = 0; (xrc) && at_ < (xrc)->count; at_++) \
		for (struct qp *qp = &(xrc)->responders[(xrc)->in_use[at_]].qp; qp; qp = NULL)

/* The responder for a request, in step with its record. NULL if the request has been dropped. */
struct qp *xrc_find_responder(struct engine *engine, const struct packet *request);

/* `request` has its RC opcode by now, and is known to come from the QP's peer. */
bool xrc_execute(struct qp *qp, const struct packet *request);

/* Brings every responder in step with its record. */
void xrc_follow_all(struct engine *engine);

/* No responder keeps a pointer to this SRQ, or to its CQ. A message that is arriving for it fails.
 */
void xrc_forget_srq(struct engine *engine, const struct srq *srq);
