#include "sleepers.h"

#include <fcntl.h>
#include <poll.h>

#include "device/alarms.h"
#include "device/lanes.h"
#include "link/shm/far_bell.h"
#include "objects/channel.h"
#include "sides.h"

#define MESSAGES 12
#define MAX_STEPS 2000

enum doing {
	ARMING,
	POLLING,
	SLEEPING
};

static struct sleeper {
	struct side *side;
	struct channel channel;
	struct cq_object cq;
	enum doing doing;
	bool in_step;
	bool arms_last; /* it does not poll between arming and sleeping, as UCX */
	uint32_t sent, signalled, completed, received, armings, events;
} sleepers[2];

static struct {
	uint32_t window; /* how far one may be ahead of the other */
	bool stalls;	 /* a sender may stop between its claim and its ring */
	bool catches_up; /* arming raises a missed event also for a program that polls after it */
} story;

static struct sleeper *other(const struct sleeper *sleeper)
{
	return &sleepers[sleeper == sleepers];
}

/* The library has one card, and the simulator one for each process. */
static void become(const struct sleeper *sleeper)
{
	card.table = sleeper->side->process->table;
}

/* As the one in objects/cq.c. */
static void notify(struct cq *ring, enum cq_event event, struct wakeups *wakeups)
{
	struct sleeper *sleeper = container_of(ring, struct sleeper, cq.ring);

	require(event != CQ_EVENT_OVERRUN, "a sleeper's CQ has overrun");
	if (event == CQ_EVENT_OVERDUE)
		event_queue_hear(&sleeper->channel.events);
	if (event == CQ_EVENT_COMPLETION ||
	    (event == CQ_EVENT_OVERDUE && alarm_is_owed(ring->alarm) &&
	     atomic_swap(&ring->alarm->owed, 0)))
		event_raise(&sleeper->channel.events, &sleeper->cq.completion, wakeups);
}

static void post_receive(struct sleeper *sleeper)
{
	struct qp *qp = &sleeper->side->qp;
	struct lane *lane = sleeper->side->process->lane;

	lane_begin_post(lane);

	struct recv_wqe *wqe = wq_at(&qp->rq, qp->rq.head++);

	*wqe = (struct recv_wqe){ .num_sge = 1, .length = sizeof(words.server) };
	wqe->sge[0] = (struct ibv_sge){ sizeof(words.asker), sizeof(words.server), KEY };
	lane_end_post_recv(lane, qp);
}

static bool may_send(const struct sleeper *sleeper)
{
	const struct work_queue *sq = &sleeper->side->qp.sq;

	return sleeper->sent < MESSAGES && sq->head - sq->retired < DEPTH &&
	       sleeper->sent + (sleeper != sleepers) < sleeper->received + story.window;
}

static void post_send(struct sleeper *sleeper)
{
	struct qp *qp = &sleeper->side->qp;
	struct send_wqe *wqe = wq_at(&qp->sq, qp->sq.head++);
	uint32_t length = between(1, sizeof(words.asker));
	bool signalled = one_in(3) || qp->sq.head % (DEPTH / 2) == 0;

	*wqe = (struct send_wqe){ .op = WQE_SEND,
				  .flags = signalled ? WQE_SIGNALLED : 0,
				  .num_sge = 1,
				  .length = length };
	wqe->sge[0] = (struct ibv_sge){ 0, length, KEY };
	sleeper->sent++;
	sleeper->signalled += signalled;
	process_doorbell(sleeper->side->process, qp);
}

/* It only looks at the CQ: an event promises that the completion is there. */
static bool take_completion(struct sleeper *sleeper)
{
	const struct cqe *cqe = cq_peek(&sleeper->cq.ring);

	if (!cqe)
		return false;
	require(!cqe->wc.status, "a sleeper's request has status %d", cqe->wc.status);

	bool received = cqe->wc.opcode == IBV_WC_RECV;

	cq_pop(&sleeper->cq.ring, cqe);
	sleeper->received += received;
	sleeper->completed += !received;
	if (received)
		post_receive(sleeper);
	return true;
}

static bool is_readable(const struct sleeper *sleeper)
{
	return poll(&(struct pollfd){ sleeper->channel.events.bell.fd, POLLIN }, 1, 0) == 1;
}

static void take_event(struct sleeper *sleeper)
{
	require(channel_take_event(&sleeper->channel) == sleeper,
		"a channel is readable, and has no event");
	require(++sleeper->events <= sleeper->armings, "one arming has raised two events");
	require(sleeper->cq.ring.arm == CQ_UNARMED || story.stalls,
		"an event has left its CQ armed");
	event_acknowledge(&sleeper->channel.events, &sleeper->cq.completion, 1);
}

/* Returns false if it is asleep. */
static bool step_program(struct sleeper *sleeper)
{
	become(sleeper);
	if (sleeper->doing == SLEEPING) {
		if (!is_readable(sleeper))
			return false;
		take_event(sleeper);
		sleeper->doing = sleeper->arms_last ? POLLING : ARMING;
	} else if (sleeper->doing == ARMING) {
		cq_object_arm(&sleeper->cq, CQ_ARMED, sleeper->arms_last || story.catches_up);
		sleeper->armings++;
		sleeper->doing = sleeper->arms_last ? SLEEPING : POLLING;
	} else if (may_send(sleeper)) {
		post_send(sleeper);
	} else if (!take_completion(sleeper)) {
		sleeper->doing = sleeper->arms_last ? ARMING : SLEEPING;
	}
	return true;
}

static bool step_thread(const struct sleeper *sleeper)
{
	struct process *process = sleeper->side->process;

	if (!process->woken && !story.stalls)
		return false;
	process->woken = false;
	lane_lock(process->lane);
	lane_set_attention(process->lane, ATTENTION_ARMED);
	while (lane_run(process->lane, false))
		;
	if (story.stalls)
		lane_run(process->lane, true);
	lane_unlock(process->lane);
	return true;
}

static bool step(struct sleeper *sleeper)
{
	if (sleeper->in_step)
		return false;
	sleeper->in_step = true;

	bool moved = (one_in(3) && step_thread(sleeper)) || step_program(sleeper) ||
		     step_thread(sleeper);

	sleeper->in_step = false;
	return moved;
}

bool __real_far_bell_ring(const struct far_bell *bell, struct alarm_ring ring); // NOLINT
bool __wrap_far_bell_ring(const struct far_bell *bell, struct alarm_ring ring); // NOLINT
/* The sender may lose its core here, and the other process then runs for a while. */
bool __wrap_far_bell_ring(const struct far_bell *bell, struct alarm_ring ring) // NOLINT
{
	struct sleeper *sender = &sleepers[!sleepers[0].in_step];
	uint32_t ranks = ranks_held;

	totals.rings++;
	ranks_held = 0;
	for (uint32_t steps = one_in(4) ? between(1, 8) : 0; steps; steps--)
		step(other(sender));
	ranks_held = ranks;
	become(sender);
	return (story.stalls && one_in(3)) || __real_far_bell_ring(bell, ring);
}

static void open_sleeper(struct sleeper *sleeper, struct side *side)
{
	struct lane *lane = side->process->lane;

	*sleeper = (struct sleeper){ .side = side, .channel.lanes = 1, .arms_last = one_in(3) };
	sleeper->doing = sleeper->arms_last ? POLLING : ARMING;
	require(!event_queue_init(&sleeper->channel.events, NULL) &&
			!fcntl(sleeper->channel.events.bell.fd, F_SETFL, O_NONBLOCK),
		"the simulator has no pipe");
	sleeper->cq = (struct cq_object){ .channel = &sleeper->channel, .lanes = 1 };
	cq_init(&sleeper->cq.ring, side->cqes, ARRAY_SIZE(side->cqes) - 1);
	sleeper->cq.ring.notify = notify;
	event_init(&sleeper->cq.completion, 0, sleeper);
	side->qp.send_cq = side->qp.recv_cq = &sleeper->cq.ring.sink;

	struct alarm *alarm = lane_take_alarm(lane);

	sleeper->cq.listener =
		(struct alarm_listener){ .alarm = alarm, .event = &sleeper->cq.completion };
	if (event_listen(&sleeper->channel.events, &sleeper->cq.listener)) {
		cq_set_alarm(&sleeper->cq.ring, alarm);
		lane_set_wakes(lane, &side->qp, (uint8_t)alarm->name, (uint8_t)alarm->name);
	}
	for (int i = 0; i < DEPTH / 2; i++)
		post_receive(sleeper);
	lane->dormant = false;
	side->process->woken = true;
}

static bool is_done(const struct sleeper *sleeper)
{
	return sleeper->received == MESSAGES && sleeper->completed == sleeper->signalled;
}

void sleepers_converse(struct process *asking, struct process *serving)
{
	story.window = between(1, 2);
	story.stalls = one_in(6);
	story.catches_up = one_in(2);
	sides_begin(asking, serving);
	open_sleeper(&sleepers[0], &asker);
	open_sleeper(&sleepers[1], &server);
	for (int steps = 0; !is_done(&sleepers[0]) || !is_done(&sleepers[1]); steps++) {
		struct sleeper *first = &sleepers[between(0, 1)];

		require((step(first) || step(other(first))) && steps < MAX_STEPS,
			"a wake-up is lost: %u and %u messages were received, and both programs sleep",
			sleepers[0].received, sleepers[1].received);
		world.now += story.stalls ? 200 * MICROSECOND : 0;
	}
	sleepers[0].in_step = sleepers[1].in_step = true;
	sides_end();
	for (struct sleeper *sleeper = sleepers; sleeper < sleepers + 2; sleeper++) {
		struct lane *lane = sleeper->side->process->lane;

		lane_lock(lane);
		lane_unlock(lane);
		cq_set_alarm(&sleeper->cq.ring, NULL);
		event_queue_destroy(&sleeper->channel.events);
	}
	card.table.live = 0;
}
