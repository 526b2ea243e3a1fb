/* Keeps a CQ's QPs on one lane, and spreads different CQs over several. */
#include "device/placement.h"

#include "abi/settings.h"
#include "base/log.h"
#include "client/component.h"
#include "client/session.h"
#include "device/lanes.h"
#include "device/listeners.h"
#include "engine/gate/gate.h"
#include "engine/qp.h"

/* In lanes. */
#define MIN_SPREAD 4
#define MAX_SPREAD 16

/* The lane with the fewest QPs, or NULL if all are full. */
static struct lane *emptiest(lane_set candidates)
{
	struct lane *best = NULL;

	for_each_lane(lane, &card.table, candidates)
		if (lane->occupants < (best ? best->occupants : QPS_PER_LANE))
			best = lane;
	return best;
}

/* How many lanes one device's CQs spread over. */
static int spread(void)
{
	static long cores;

	cores = cores ?: sysconf(_SC_NPROCESSORS_CONF);
	return (int)MIN(CLAMP(2 * cores, MIN_SPREAD, MAX_SPREAD),
			MAX_LANES / settings_get()->devices);
}

static struct lane *choose_lane(uint32_t device, lane_set preferred, bool raw)
{
	lane_set own = 0, with_raw = 0;

	for_each_lane(lane, &card.table, ALL_LANES) {
		if (lane->device == device) {
			own |= lane_as_set(lane);
			with_raw |= lane->has_raw_qps ? lane_as_set(lane) : 0;
		}
	}

	/* Flow rules rank against each other within a lane, so raw packet QPs stay together. */
	struct lane *lane = emptiest(raw && with_raw ? with_raw : own & preferred);

	if (lane)
		return lane;
	lane = emptiest(own);
	if (!lane || (lane->occupants && __builtin_popcount(own) < spread()))
		lane = card_open_lane(device, lane != NULL) ?: lane;
	if (!lane)
		return refuse(NULL,
			      "create_qp refused: this process cannot have more QP numbers: %s",
			      strerrordesc_np(errno));
	return lane;
}

static void attach(struct lane *lane, struct qp *qp)
{
	/* So that a QP differs from the last one that had its number. */
	static uint8_t epoch;

	invariant(lane->occupants <= QPS_PER_LANE);
	/* Numbers go round, so that a late packet does not find a new QP under an old number. */
	while (lane->engine.qps[++lane->next_qp_index % QPS_PER_LANE])
		;
	qp->epoch = epoch++;
	qp_attach(&lane->engine, qp, lane->next_qp_index % QPS_PER_LANE);
}

struct lane *card_join(struct qp *qp, uint32_t device, lane_set preferred)
{
	int err = component_ensure(COMPONENT_CARD) ?: session_keep();
	bool raw = qp && qp_has_frames(qp);

	if (err)
		return null_with(err);
	card_lock();
	err = card_follow_session();

	struct lane *lane = err ? null_with(err) : choose_lane(device, preferred, raw);

	if (lane) {
		lane_lock(lane);
		lane->has_raw_qps |= raw;
		store_relaxed(&lane->occupants, lane->occupants + 1);
		if (qp)
			attach(lane, qp);
		lane_unlock(lane);
	}
	card_unlock();
	return lane;
}

void card_leave(struct lane *lane)
{
	card_lock();
	lane_lock(lane);
	store_relaxed(&lane->occupants, lane->occupants - 1);
	lane_unlock(lane);
	card_unlock();
}

void card_remove_qp(struct lane *lane, struct qp *qp)
{
	/* Without the card's mutex, since this may wait for a GPU. */
	lane_lock(lane);
	lane_drain(lane);
	lane_revoke_qp(lane, qp);
	lane_count_network(lane, -lane_uses_network(lane, qp));
	/* The next QP gets this number. */
	if (qp->gated && gate_reuses_number(qp))
		lane->next_qp_index = qpn_index(qp_number(qp)) - 1;
	qp_detach(qp);
	lane_kick(lane);
	lane_unlock(lane);
	card_leave(lane);
}
