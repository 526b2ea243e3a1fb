/* Gives the gates their calls into the transport, and brings the QPs that exist under them. */
#include "engine/landing.h"

#include "engine/completion.h"
#include "engine/datagram.h"
#include "engine/dc_state.h"
#include "engine/gate/gate.h"
#include "engine/responder.h"
#include "engine/xrc_state.h"

/* Its WQE is still there, since no completion at or past it has reached the program. */
static void response_failed(struct qp *qp, uint32_t position)
{
	qp->sq.tail = position;
	fail_send(qp, IBV_WC_LOC_PROT_ERR);
}

static void execute(struct qp *qp, const struct packet *packet)
{
	if (qp->kind == QP_UD)
		datagram_receive(qp, packet);
	else
		responder_receive(qp, packet);
}

static void bring_under_gate(struct qp *qp)
{
	if (!qp->gated)
		gate_init(qp);
	qp_close_fast_paths(qp);
}

void engine_use_bus(struct engine *engine, struct far_engine *far, struct bus *bus)
{
	static const struct far_calls calls = { .request_failed = responder_fail_late,
						.response_failed = response_failed,
						.enter_error = qp_enter_error,
						.flush = qp_flush,
						.execute = execute };

	gates_use_bus(engine, far, bus, &calls);
	for (uint32_t i = 0; i < QPS_PER_LANE; i++) {
		struct qp *qp = engine->qps[i];

		if (!qp)
			continue;
		bring_under_gate(qp);
		for (uint32_t place = 0; qp->kind == QP_DC_TARGET && place < qp->target->used;
		     place++)
			bring_under_gate(&qp->target->responders[place].qp);
	}
	for_each_xrc_responder(qp, engine->xrc)
		bring_under_gate(qp);
}
