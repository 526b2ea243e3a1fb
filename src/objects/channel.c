/* The thread that waits for an event does the lane's work itself, before it sleeps and after. */
#include "objects/channel.h"

#include <fcntl.h>

#include "base/sys.h"

#define POLLS_PER_CLOCK 8
/* For so long it may look before it asks the kernel whether it may wait at all. */
#define UNASKED_LOOK (3 * MICROSECOND)

/*
 * A sender that has claimed the alarm has left its packet in a ring, perhaps behind many others.
 * Returns false if a claim stands, and its completion has not come.
 */
static bool complete_claim(const struct cq_object *cq)
{
	const struct alarm *alarm = load_acquire(&cq->ring.alarm);

	for (int runs = 0; alarm && alarm_is_claimed(alarm); runs++)
		if (runs == RING_SLOTS || !card_catch_up(cq_lanes(cq)))
			return !alarm_is_claimed(alarm);
	return true;
}

bool cq_object_arm(struct cq_object *cq, enum cq_arm arm, bool catches_up)
{
	const struct alarm *alarm = load_acquire(&cq->ring.alarm);
	lane_set lanes = cq_lanes(cq);

	/* The descriptor may be readable already, so that completion comes before this arming. */
	complete_claim(cq);

	bool waiting = catches_up ? cq_arm_or_catch_up(&cq->ring, arm) : cq_arm(&cq->ring, arm);

	if (catches_up && waiting && cq->channel)
		event_raise_now(&cq->channel->events, &cq->completion);
	if (!cq->channel || !load_relaxed(&cq->channel->looks))
		card_hand_over(lanes);
	if (alarm)
		card_catch_up(lanes);
	return waiting;
}

/* Returns whether it has found anything. */
static bool poll_until(struct channel *channel, lane_set lanes, uint32_t stirs, nanos until)
{
	do {
		for (int i = 0; i < POLLS_PER_CLOCK; i++) {
			card_poll(lanes, true);
			if (load_acquire(&channel->events.stirs) != stirs)
				return true;
		}
	} while (sys_now() < until);
	return false;
}

static bool is_blocking(const struct event_queue *queue)
{
	return !(fcntl(load_relaxed(&queue->bell.fd), F_GETFL) & O_NONBLOCK);
}

/* `goes_on` says that the last look has paid, so the descriptor's flags are probably the same. */
static struct event *look(struct channel *channel, bool goes_on)
{
	struct event_queue *queue = &channel->events;
	uint32_t stirs = load_acquire(&queue->stirs);

	if (!look_is_due(&channel->look_policy) || !event_begin_looking(queue))
		return NULL;

	lane_set lanes = load_relaxed(&channel->lanes);
	nanos began = sys_now();

	card_take_over(lanes);

	bool paid = (goes_on && poll_until(channel, lanes, stirs, began + UNASKED_LOOK)) ||
		    (is_blocking(queue) && poll_until(channel, lanes, stirs, began + LOOK_TIME));

	look_has_ended(&channel->look_policy, paid);
	event_end_looking(queue);

	struct event *event = event_try_take(queue);

	/* Another channel's thread may be asleep on these lanes. */
	if (event && card_count_alarms(lanes) == load_relaxed(&channel->alarms))
		store_relaxed(&channel->looks, true);
	else
		card_hand_over(lanes);
	return event;
}

/* Returns NULL with errno. */
static struct event *wait_for_event(struct channel *channel)
{
	bool looked = load_relaxed(&channel->looks);
	struct event *event = event_try_take(&channel->events);

	store_relaxed(&channel->looks, false);
	if (!event)
		event = look(channel, looked);
	while (!event) {
		card_hand_over(load_relaxed(&channel->lanes));

		int err = event_wait(&channel->events);

		if (err)
			return null_with(err);
		event = event_try_take(&channel->events);
	}
	return event;
}

void *channel_take_event(struct channel *channel)
{
	pthread_testcancel();

	struct event *event = wait_for_event(channel);

	if (!event)
		return NULL;

	struct cq_object *cq = container_of(event, struct cq_object, completion);

	card_note_awake(cq_lanes(cq));
	if (!complete_claim(cq))
		cq_end_claim(&cq->ring);
	return event->object;
}
