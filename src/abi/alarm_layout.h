/* What a lane tells its senders, so that they can ring its alarms (base/alarm.h). */
#pragma once

#include "base/alarm.h"
#include "base/limits.h"

#define LANE_PROMISES 128

/*
 * A promise names a QP and the alarm of its receive CQ. A sure one adds that the next message from
 * the QP's peer, with that PSN, will find a receive. QPs that share a place overwrite each other.
 */
#define PROMISE_PEER_SHIFT 24
#define PROMISE_ALARM_SHIFT 48
#define PROMISE_QP_SHIFT 56
#define PROMISE_SURE (1ULL << 63)

/* Written by the lane, but for the claims. */
struct shared_alarms {
	/*
	 * The program has lately taken an event, so it will poll or arm before it sleeps again.
	 * Until the progress thread clears this, a CQ that is not armed counts as polled.
	 */
	uint32_t awake OWN_LINE;
	struct shared_alarm alarms[LANE_ALARMS] OWN_LINE;
	uint64_t promises[LANE_PROMISES];
};

static inline uint32_t promise_place(uint32_t qpn)
{
	return qpn % LANE_PROMISES;
}

static inline uint64_t promise_of(uint32_t qpn, uint8_t alarm)
{
	return (uint64_t)(qpn_index(qpn) / LANE_PROMISES) << PROMISE_QP_SHIFT |
	       (uint64_t)alarm << PROMISE_ALARM_SHIFT;
}

static inline uint64_t promise_made_sure(uint64_t promise, uint32_t peer_qpn, uint32_t psn)
{
	return promise | PROMISE_SURE | (uint64_t)peer_qpn << PROMISE_PEER_SHIFT | psn;
}

/* The alarm that it names for this QP, or WAKE_THREAD. */
static inline uint8_t promise_alarm(uint64_t promise, uint32_t qpn)
{
	bool fits = !((promise ^ promise_of(qpn, 0)) << 1 >> (PROMISE_QP_SHIFT + 1));

	return fits ? (uint8_t)(promise >> PROMISE_ALARM_SHIFT) % LANE_ALARMS : WAKE_THREAD;
}
