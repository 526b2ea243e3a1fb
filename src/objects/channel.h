/* A completion channel: arming a CQ, and waiting for the event. */
#pragma once

#include "objects/cq.h"

/*
 * For a CQ that has its `ring`. Returns whether completions are already waiting. With `catches_up`
 * only those count that cq_arm_or_catch_up() finds, and they raise an event.
 */
bool cq_object_arm(struct cq_object *cq, enum cq_arm arm, bool catches_up);

/* The next event's CQ, as the front end's handle. Returns NULL with the errno of event_wait(). */
void *channel_take_event(struct channel *channel);
