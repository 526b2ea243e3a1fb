/* What an engine keeps for XRC: see engine/xrc_responder.h. */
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
	struct srq *srqs[QPS_PER_LANE];	  /* by their numbers' low bits */
	uint32_t last_srq;		  /* the index that was given out last */
	struct xrc_responder responders[MAX_XRC_TARGETS];
};

#define for_each_xrc_responder(qp, xrc)                            \
	for (uint32_t at_ = 0; (xrc) && at_ < (xrc)->count; at_++) \
		for (struct qp *qp = &(xrc)->responders[(xrc)->in_use[at_]].qp; qp; qp = NULL)
