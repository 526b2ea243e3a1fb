/* Completion queues. */
#pragma once

#include "device/policy.h"
#include "objects/buffer.h"
#include "queue/cq.h"

/* Where CQs raise their completion events. It is the front end's, and may outlive its context. */
struct channel {
	struct event_queue events;
	lane_set lanes;	 /* of its CQs */
	int *users;	 /* where it counts those; atomic */
	uint32_t alarms; /* how many of them have one; atomic */
	struct look_policy look_policy;
	bool looks; /* its thread finds its events by polling, and keeps the lanes; atomic
		     */
};

struct cq_plan {
	int32_t size;
	/* These three may be NULL. */
	struct channel *channel;
	struct pd *parent_domain;
	struct completion_sink *sink; /* the front end's own, which takes the place of `ring` */
	bool has_timestamps, ignores_overrun, single_threaded;
};

struct cq_object {
	struct object object;
	struct completion_sink *sink; /* what the engines fill */
	struct channel *channel;
	struct pd *parent_domain;
	struct buffer buffer;		  /* holds the ring's entries */
	struct event completion, overrun; /* for its channel, and for its context */
	struct alarm_listener listener;	  /* while `ring` has an alarm */
	struct lane *alarm_lane;	  /* the only lane that may give it one; atomic */
	uint32_t asked;			  /* its plan's size */
	uint32_t size;			  /* as the program is told; atomic */
	bool stopped; /* a report must leave its sink and its channel alone; under the context's
			 lock */

	struct cq ring __attribute__((aligned(CACHE_LINE)));
	lane_set lanes;	      /* of its QPs */
	uint32_t full_polls;  /* counts the polls that found it not empty */
	bool single_threaded; /* the program has promised that, so polls need no lock */
	bool armed_late; /* for --check: armed after a completion was due, and not polled since */
};

struct cq_object *cq_object_create(struct builder builder, const struct cq_plan *plan);
/* For one that has its `ring`. */
int cq_object_resize(struct cq_object *cq, int32_t size);

/* `cq` may be NULL in these two. */
static inline lane_set cq_lanes(const struct cq_object *cq)
{
	return cq ? load_relaxed(&cq->lanes) : 0;
}

/* Polls of the CQ run this lane from now on. */
void cq_add_lane(struct cq_object *cq, const struct lane *lane);

/* Whom the completions concern that this lane adds to the CQ, which may be NULL: see base/alarm.h.
 */
uint8_t cq_wakes(struct cq_object *cq, struct lane *lane);
