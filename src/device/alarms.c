/* Keeps a lane's alarms, and their part of the shared state. */
#include "device/alarms.h"

#include "device/lane_state.h"
#include "engine/fast_path.h"

static void point_at(struct lane *lane, struct shared_alarms *shared)
{
	lane->engine.promises = shared->promises;
	store_relaxed(&lane->alarms.awake, &shared->awake);
	for (int i = 1; i < LANE_ALARMS; i++)
		store_relaxed(&lane->alarms.of[i].shared, &shared->alarms[i]);
}

void lane_open_alarms(struct lane *lane)
{
	struct shared_alarms *shared = &lane->commons->shared->alarms[lane->engine.lane_id];

	/* A peer of the lane id's last owner may still look. */
	for (int i = 0; i < LANE_PROMISES; i++)
		store_relaxed(&shared->promises[i], 0);
	for (uint8_t i = 1; i < LANE_ALARMS; i++) {
		store_relaxed(&shared->alarms[i].word, ALARM_IDLE);
		lane->alarms.of[i] = (struct alarm){ .name = alarm_name(lane->engine.lane_id, i),
						     .rings = &lane->alarms.rings };
	}
	point_at(lane, shared);
}

void lane_close_alarms(struct lane *lane)
{
	point_at(lane, &lane->alarms.nowhere);
}

/* The numbers go round, since a packet that is under way may still name the last. */
struct alarm *lane_take_alarm(struct lane *lane)
{
	struct lane_alarms *alarms = &lane->alarms;
	struct alarm *alarm = NULL;

	lane_lock(lane);
	for (int tried = 1; tried < LANE_ALARMS && !alarm && !lane->hostile; tried++) {
		alarms->last = alarms->last % (LANE_ALARMS - 1) + 1;
		if (!(load_acquire(&alarms->taken) >> alarms->last & 1)) {
			atomic_or(&alarms->taken, 1ULL << alarms->last);
			alarm = &alarms->of[alarms->last];
			store_relaxed(&alarm->owed, 0);
		}
	}
	lane_unlock(lane);
	return alarm;
}

void lane_return_alarm(struct lane *lane, struct alarm *alarm)
{
	atomic_and(&lane->alarms.taken, ~(1ULL << (alarm - lane->alarms.of)));
}

void lane_set_wakes(struct lane *lane, struct qp *qp, uint8_t recv_alarm, uint8_t send_wakes)
{
	lane_lock(lane);
	qp->recv_alarm = recv_alarm;
	qp->send_wakes = send_wakes;
	fast_path_promise(qp);
	lane_unlock(lane);
}
