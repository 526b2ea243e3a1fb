/* Ringing a peer's alarms (base/alarm.h), and so sparing its progress thread. */
#pragma once

#include "abi/alarm_layout.h"
#include "link/shm/far_bell.h"

/* A sender's view of one peer's alarms. */
struct far_alarms {
	struct shared_alarms *shared;
	uint32_t lane_id;
	struct far_bell bells[LANE_ALARMS];
};

/* The last packet of a message that takes a receive. */
struct arrival {
	uint32_t dest_qp, src_qp, psn;
	bool solicited;
};

static inline uint8_t alarm_of_receiver(const struct far_alarms *far, uint32_t dest_qp)
{
	return promise_alarm(load_relaxed(&far->shared->promises[promise_place(dest_qp)]), dest_qp);
}

/* Who will come for a message. */
enum fetcher {
	FETCHER_THREAD, /* the progress thread, if the caller wakes it */
	FETCHER_AWAKE,	/* the program, which is between two waits */
	FETCHER_RUNG,	/* the program, once it has woken */
};

/* For a packet that is published. */
enum fetcher alarms_ring_for(struct far_alarms *far, const struct arrival *arrival);

/* For a send of the peer's that is about to complete. Returns the claim, or 0 if there is none. */
uint32_t alarms_claim(struct far_alarms *far, uint8_t number);
/* Returns whether the ring could be written. */
bool alarms_ring(struct far_alarms *far, uint8_t number, uint32_t claim);
/* Whether a send's completion would raise an event there. */
bool alarms_is_armed(const struct far_alarms *far, uint8_t number);

void alarms_close(struct far_alarms *far);
