/* Gives an engine what its gates need, and holds and releases its QPs. */
#include "device/gates.h"

#include "base/log.h"
#include "base/trace.h"
#include "device/run.h"
#include "engine/gate/state.h"
#include "engine/landing.h"

/* How many turns the copier gives a lane's senders, before it leaves them to another thread. */
#define RESUME_TURNS 4

static enum fault_target kind_of(const struct send_wqe *wqe)
{
	if (wqe->op == WQE_WRITE || wqe->op == WQE_WRITE_IMM)
		return TARGET_WRITE;
	if (wqe->op == WQE_READ)
		return TARGET_READ;
	return wqe_awaits_response(wqe) ? TARGET_ATOMIC : TARGET_SEND;
}

static nanos hold_time(const struct send_wqe *wqe)
{
	/* One for the process, so that "the third WRITE" counts over all its lanes. */
	static struct dice dice = { .for_holds = true };

	return wqe_is_local(wqe) ? 0
				 : dice_throw(&dice, &settings_get()->faults, kind_of(wqe)).delay;
}

static bool provide_gates(struct engine *engine)
{
	if (!engine->gates)
		store_release(&engine->gates, sys_pages(sizeof(struct gates)));
	return engine->gates;
}

static bool provide_store(struct engine *engine)
{
	if (provide_gates(engine) && !engine->gates->packet_store &&
	    (engine->gates->packet_store = sys_pages(sizeof(struct packet_store))))
		list_init(&engine->gates->packet_store->spare);
	if (engine->gates && engine->gates->packet_store)
		return true;
	complain("there is no memory for the packets of a QP that has to wait");
	return false;
}

static int provide_far(struct engine *engine, struct bus *bus)
{
	if (!provide_store(engine))
		return ENOMEM;
	if (engine->gates->far)
		return 0;

	struct far_engine *far = sys_pages(sizeof(*far));

	if (far)
		engine_use_bus(engine, far, bus);
	return far ? 0 : ENOMEM;
}

int lane_open_gates(struct lane *lane, const struct settings *settings)
{
	static struct hostile_card card;
	bool has_rules = fault_rules_hold(&settings->faults);

	if ((has_rules || settings->hostility.liberties) && !provide_gates(&lane->engine))
		return ENOMEM;
	if (lane->commons->bus && provide_far(&lane->engine, lane->commons->bus))
		return ENOMEM;
	if (has_rules)
		lane->engine.gates->hold_time = hold_time;
	if (!settings->hostility.liberties)
		return 0;

	struct hostile_engine *hostile = sys_pages(sizeof(*hostile));

	if (!hostile)
		return ENOMEM;
	if (!card.hostility.liberties)
		card.hostility = settings->hostility;
	gates_take_liberties(&lane->engine, hostile, &card);
	lane->hostile = true;
	/* An ACK must be able to wait for its bytes, and a ring's index cannot. */
	lane->record->filtered = true;
	return 0;
}

void lane_close_gates(struct lane *lane)
{
	struct gates *gates = lane->engine.gates;

	if (!gates)
		return;
	sys_unmap(gates->hostile, sizeof(struct hostile_engine));
	sys_unmap(gates->packet_store, sizeof(struct packet_store));
	sys_unmap(gates->far, sizeof(struct far_engine));
	sys_unmap(gates, sizeof(*gates));
}

int lane_use_bus(struct lane *lane, struct bus *bus)
{
	lane_lock(lane);

	int err = provide_far(&lane->engine, bus);

	lane_unlock(lane);
	return err;
}

void lane_resume_gates(struct lane *lane)
{
	const struct gates *gates = load_acquire(&lane->engine.gates);
	const struct far_engine *far = gates ? load_acquire(&gates->far) : NULL;

	if (!far || !load_relaxed(&far->awaits_bus))
		return;
	lane_lock(lane);
	lane->engine.now = sys_now();
	gates_resume(&lane->engine);
	for (int turn = 1; turn < RESUME_TURNS && engine_has_work(&lane->engine); turn++)
		lane_kick(lane);
	lane_end_change(lane);
}

uint32_t lane_hold_qp(struct lane *lane, uint32_t qpn)
{
	lane_lock(lane);

	struct qp *qp = engine_find_qp(&lane->engine, qpn);
	bool holds = qp && provide_store(&lane->engine);

	if (holds) {
		trace_mark(TRACE_ORDER, .subject = qpn, .detail = ORDER_HOLD);
		explain("QP %#x: is held, as `urnic fault` asks", qpn);
		lane_drain(lane);
		engine_hold(qp);
		lane_kick(lane);
	}
	lane_unlock(lane);
	return holds;
}

uint32_t lane_release_qp(struct lane *lane, uint32_t qpn)
{
	uint32_t found = 0;

	lane_lock(lane);
	lane_drain(lane);
	for (uint32_t i = 0; i < QPS_PER_LANE; i++) {
		struct qp *qp = lane->engine.qps[i];

		if (!qp || (qpn ? qp_number(qp) != qpn : !qp_awaits_release(qp)))
			continue;
		found++;
		if (!qp_awaits_release(qp))
			continue;
		trace_mark(TRACE_ORDER, .subject = qp_number(qp), .detail = ORDER_RELEASE);
		explain("QP %#x: is released, as `urnic fault` asks", qp_number(qp));
		engine_release(qp);
	}
	lane_end_change(lane);
	return found;
}
