/* Gives an engine what its gates need, and holds and releases its QPs. */
#include "device/gates.h"

#include "base/log.h"
#include "engine/hold.h"
#include "engine/hostile.h"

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

int lane_open_gates(struct lane *lane, const struct settings *settings)
{
	static struct hostile_card card;

	if (fault_rules_hold(&settings->faults))
		lane->engine.hold_time = hold_time;
	if (!settings->hostility.liberties)
		return 0;

	struct hostile_engine *hostile = sys_pages(sizeof(*hostile));

	if (!hostile)
		return ENOMEM;
	if (!card.hostility.liberties)
		card.hostility = settings->hostility;
	hostile_init(&lane->engine, hostile, &card);
	lane->hostile = true;
	/* An ACK must be able to wait for its bytes, and a ring's index cannot. */
	lane->record->filtered = true;
	return 0;
}

void lane_close_gates(struct lane *lane)
{
	sys_unmap(lane->engine.hostile, sizeof(struct hostile_engine));
	sys_unmap(lane->engine.packet_store, sizeof(struct packet_store));
}

static bool provide_store(struct engine *engine)
{
	if (!engine->packet_store &&
	    (engine->packet_store = sys_pages(sizeof(struct packet_store))))
		list_init(&engine->packet_store->spare);
	if (!engine->packet_store)
		complain("there is no memory to hold a QP");
	return engine->packet_store;
}

uint32_t lane_hold_qp(struct lane *lane, uint32_t qpn)
{
	lane_lock(lane);

	struct qp *qp = lane_find_programs_qp(lane, qpn);
	bool holds = qp && provide_store(&lane->engine);

	if (holds) {
		explain("QP %#x: is held, as `urnic fault` asks", qpn);
		lane_drain(lane);
		hold_begin(qp);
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

		if (!qp || (qpn ? qp_number(qp) != qpn : !qp_is_held(qp)))
			continue;
		found++;
		if (!qp_is_held(qp))
			continue;
		explain("QP %#x: is released, as `urnic fault` asks", qp_number(qp));
		hold_end(qp);
	}
	lane_kick(lane);
	lane_unlock(lane);
	return found;
}
