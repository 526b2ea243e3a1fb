/* Decides each outgoing packet's fate, and keeps back those that are delayed or reordered. */
#include "link/filter/filter.h"

#include <stdio.h>

#include "base/invariant.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/trace.h"

#define MAX_DELAYED 1024
/* How long a reordered packet waits for another to overtake it. */
#define OVERTAKING_WAIT (500 * MICROSECOND)

/* How long a packet that is due waits before it tries a full link again. */
#define FULL_LINK_WAIT (50 * MICROSECOND)

/* Only the pages that a payload reaches cost memory. */
struct delayed {
	struct list node;
	struct timer timer;
	struct filter_stage *stage;
	nanos arrival; /* when a lab's links will have carried it */
	struct fate fate;
	struct packet packet;
	struct route route;
	uint8_t payload[MAX_TSO + MAX_TSO_HEADER];
};

/* Returns false if the link is full. */
static bool pass_on(struct filter_stage *stage, const struct packet *packet, bool damaged)
{
	struct link *inner = stage->inner;
	struct packet sent = *packet;
	struct tx_buffer buffer;

	if (filter_port_is_down(stage->filter))
		return !drop(stage->filter->counters, COUNT_XMIT_DISCARDS,
			     "QP %#x: dropped %s: the port went down while a fault held it back",
			     packet->src_qp, packet_name(packet));
	if (damaged && !inner->ops->damage)
		sent = (struct packet){ packet->route, .opcode = OPCODE_DAMAGED,
					.dest_qp = packet_destination(packet),
					.src_qp = packet->src_qp, .mtu_shift = packet->mtu_shift };
	link_reserve(inner, &sent, &buffer);
	if (!buffer.payload)
		return false;
	memcpy(buffer.payload, packet->payload, sent.length);
	link_commit(inner, &sent);
	if (damaged && inner->ops->damage)
		inner->ops->damage(inner);
	return true;
}

/* Returns false if the link is full. Then `fate` is that of what is still to be sent. */
static bool emit(struct filter_stage *stage, const struct packet *packet, struct fate *fate)
{
	bool twice = fate_has(fate, FAULT_DUPLICATE);

	if (!pass_on(stage, packet, fate_has(fate, FAULT_CORRUPT)))
		return false;
	fate->actions = 0;
	return !twice || pass_on(stage, packet, false);
}

static void release_due(struct timer *retry)
{
	struct filter *filter = container_of(retry, struct filter, retry);

	while (!list_empty(&filter->due)) {
		struct delayed *delayed = list_first(&filter->due, struct delayed, node);

		if (!emit(delayed->stage, &delayed->packet, &delayed->fate)) {
			timer_start(filter->timers, retry, FULL_LINK_WAIT);
			return;
		}
		list_move(&filter->spare, &delayed->node);
	}
}

static void release(struct delayed *delayed)
{
	struct filter *filter = delayed->stage->filter;

	if (filter->overtakable == delayed)
		filter->overtakable = NULL;
	timer_stop(&delayed->timer);
	list_move(&filter->due, &delayed->node);
	release_due(&filter->retry);
}

/* Only from a timer: within a commit, it would re-enter the sender. */
static void resume_senders(struct filter *filter)
{
	if (filter->sink)
		filter->sink->resume(filter->sink, &filter->waiters);
}

static void on_retry(struct timer *retry)
{
	release_due(retry);
	resume_senders(container_of(retry, struct filter, retry));
}

static void on_due(struct timer *timer)
{
	struct delayed *delayed = container_of(timer, struct delayed, timer);

	release(delayed);
	resume_senders(delayed->stage->filter);
}

static struct delayed *keep(struct filter_stage *stage, const struct packet *packet,
			    const struct fate *fate)
{
	struct filter *filter = stage->filter;

	/* reserve() has seen to that. */
	invariant(filter->pool_used < MAX_DELAYED || !list_empty(&filter->spare));

	struct delayed *delayed = list_empty(&filter->spare)
					  ? &filter->pool[filter->pool_used++]
					  : container_of(filter->spare.prev, struct delayed, node);

	if (delayed->stage)
		list_remove(&delayed->node);
	list_append(&filter->delayed, &delayed->node);
	delayed->stage = stage;
	delayed->fate = *fate;
	delayed->route = *packet->route;
	delayed->packet = *packet;
	delayed->packet.route = &delayed->route;
	delayed->packet.payload = memcpy(delayed->payload, packet->payload, packet->length);
	timer_init(&delayed->timer, on_due);
	return delayed;
}

static struct delayed *put_off(struct filter_stage *stage, const struct packet *packet,
			       const struct fate *fate, nanos delay)
{
	struct delayed *delayed = keep(stage, packet, fate);

	timer_start(stage->filter->timers, &delayed->timer, delay);
	return delayed;
}

static void on_arrival(struct timer *timer)
{
	struct filter *filter = container_of(timer, struct filter, next_arrival);
	nanos now = sys_now();

	list_for_each_safe(delayed, &filter->in_flight, struct delayed, node) {
		if (delayed->arrival > now) {
			timer_start_at(filter->timers, timer, delayed->arrival);
			break;
		}
		release(delayed);
	}
	/* A sender that is resumed too early goes to the back of the line, and may never get a
	 * turn. */
	if (!timer_going(&filter->retry) || !crossing_is_punctual())
		resume_senders(filter);
}

/* One timer serves them all. Each with its own could change places, and would cost a scan. */
static void delay_until(struct filter_stage *stage, const struct packet *packet,
			const struct fate *fate, nanos arrival)
{
	struct filter *filter = stage->filter;
	struct delayed *delayed = keep(stage, packet, fate);
	struct list *next = &filter->in_flight;

	while (next->prev != &filter->in_flight &&
	       container_of(next->prev, struct delayed, node)->arrival > arrival)
		next = next->prev;
	delayed->arrival = arrival;
	list_move(next, &delayed->node);
	if (filter->in_flight.next == &delayed->node)
		timer_start_at(filter->timers, &filter->next_arrival, arrival);
}

static bool is_shaped(const struct packet *packet)
{
	return packet->route && filter_shapes(packet->route->link);
}

/* A sender with nothing in line always gets a turn, so that others cannot starve it. */
static bool is_pushed_back(struct filter *filter, const struct packet *packet)
{
	if (!is_shaped(packet) || list_empty(&filter->in_flight))
		return false;

	nanos wait = crossing_pushback(packet, sys_now());

	if (wait && !timer_going(&filter->retry))
		timer_start(filter->timers, &filter->retry, wait);
	return wait;
}

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	struct filter_stage *stage = container_of(link, struct filter_stage, link);
	struct filter *filter = stage->filter;

	if (packet->opcode == OPCODE_INQUIRY) {
		link_reserve(stage->inner, packet, buffer);
		return;
	}
	if (filter_port_is_down(filter)) {
		*buffer = (struct tx_buffer){ filter->payload };
		return;
	}
	if ((filter->pool_used == MAX_DELAYED && list_empty(&filter->spare)) ||
	    is_pushed_back(filter, packet)) {
		*buffer = (struct tx_buffer){ .waiters = &filter->waiters };
		return;
	}
	/* Only to learn whether it is full. */
	link_reserve(stage->inner, packet, buffer);
	if (buffer->payload)
		*buffer = (struct tx_buffer){ filter->payload };
}

static void record(struct filter *filter, const struct packet *packet, const struct fate *fate,
		   const struct crossing *crossing)
{
	char note[128] = "", delay[32] = "";

	if (fate->delay)
		snprintf(delay, sizeof(delay), " delayed %llu us",
			 (unsigned long long)(fate->delay / MICROSECOND));
	if (crossing->end && !crossing->fabric->flat)
		snprintf(
			note, sizeof(note), "lost at port %u of %s: %s",
			crossing->fabric->ports[crossing->port].number,
			crossing->fabric->nodes[crossing->fabric->ports[crossing->port].node].label,
			path_problem(crossing->end));
	else if (fate_has(fate, FAULT_LOSS))
		snprintf(note, sizeof(note), "fault: lost");
	else if (fate->actions)
		snprintf(note, sizeof(note), "fault:%s%s%s%s",
			 fate_has(fate, FAULT_CORRUPT) ? " corrupted" : "",
			 fate_has(fate, FAULT_DUPLICATE) ? " duplicated" : "",
			 fate_has(fate, FAULT_REORDER) ? " reordered" : "", delay);
	if (fate->actions)
		trace_mark(TRACE_FAULT, .subject = packet->src_qp, .number = packet->psn,
			   .value = fate->delay, .detail = fate->actions);
	if (*note)
		explain("QP %#x: %s with PSN %#x for QP %#x: %s", packet->src_qp,
			packet_name(packet), packet->psn, packet->dest_qp, note);
	if (!filter->capture)
		return;
	capture_packet(filter->capture, packet,
		       CAPTURE_OUT | (fate_has(fate, FAULT_CORRUPT) && !fate_has(fate, FAULT_LOSS)
					      ? CAPTURE_DAMAGED
					      : 0),
		       note);
	if (fate_has(fate, FAULT_DUPLICATE) && !fate_has(fate, FAULT_LOSS))
		capture_packet(filter->capture, packet, CAPTURE_OUT, "fault: the duplicate");
}

static struct fate decide(struct filter *filter, const struct packet *packet)
{
	enum fault_target kind = fault_kind_of(packet);
	struct fate fate = dice_throw(filter->dice, filter->rules, kind);

	if (filter->added_rules.count) {
		struct fate added = dice_throw(filter->added_dice, &filter->added_rules, kind);

		fate.actions |= added.actions;
		fate.delay += added.delay;
	}
	return fate;
}

/* A packet that the fabric does not deliver is lost like any other. */
static struct crossing cross(struct filter *filter, struct packet *packet, struct fate *fate)
{
	if (!is_shaped(packet) || fate_has(fate, FAULT_LOSS))
		return (struct crossing){ 0 };

	nanos now = sys_now();
	struct crossing crossing = crossing_make(packet, now, &filter->random);

	packet->ack_request |= crossing.needs_ack;
	if (crossing.end)
		fate->actions |= 1U << FAULT_LOSS;
	if (crossing.end == PATH_QUEUE_FULL)
		count(filter->counters, COUNT_SWITCH_DISCARDS);
	/* It must not overtake one that is due, and only waits for its timer. */
	if (!crossing.arrival && !list_empty(&filter->in_flight) &&
	    list_first(&filter->in_flight, struct delayed, node)->arrival <= now)
		crossing.arrival = now;
	return crossing;
}

static void commit(struct link *link, const struct packet *reserved)
{
	struct filter_stage *stage = container_of(link, struct filter_stage, link);
	struct filter *filter = stage->filter;
	struct packet packet = *reserved;

	if (packet.opcode == OPCODE_INQUIRY) {
		link_commit(stage->inner, reserved);
		return;
	}
	if (filter_port_is_down(filter)) {
		(void)drop(filter->counters, COUNT_XMIT_DISCARDS,
			   "QP %#x: dropped %s: the port is down", packet.src_qp,
			   packet_name(&packet));
		return;
	}
	invariant(packet.length <= sizeof(filter->payload));
	packet.payload = filter->payload;

	struct fate fate = decide(filter, &packet);
	struct crossing crossing = cross(filter, &packet, &fate);
	struct route marked;

	/* A full queue has taken the packets before this one, so it does not explain a silence. */
	if (!(packet_traits(&packet) & (IS_RESPONSE | IS_CNP)))
		filter->struck[qpn_index(packet.src_qp)] =
			crossing.end != PATH_QUEUE_FULL &&
			(fate_has(&fate, FAULT_LOSS) || fate_has(&fate, FAULT_CORRUPT));
	record(filter, &packet, &fate, &crossing);
	if (fate_has(&fate, FAULT_LOSS))
		return;
	if (crossing.marked) {
		marked = *packet.route;
		marked.traffic_class |= ECN_CONGESTED;
		packet.route = &marked;
	}

	nanos delay = fate.delay + (fate_has(&fate, FAULT_REORDER) ? OVERTAKING_WAIT : 0);

	if (crossing.arrival) {
		delay_until(stage, &packet, &fate, crossing.arrival + delay);
	} else if (fate.delay) {
		put_off(stage, &packet, &fate, delay);
	} else if (fate_has(&fate, FAULT_REORDER) && !filter->overtakable) {
		filter->overtakable = put_off(stage, &packet, &fate, OVERTAKING_WAIT);
	} else {
		if (!emit(stage, &packet, &fate))
			release(put_off(stage, &packet, &fate, 0));
		if (filter->overtakable)
			release(filter->overtakable);
	}
}

static bool peer_is_behind(struct link *link, uint32_t src_qp, uint32_t dest_qp)
{
	struct link *inner = container_of(link, struct filter_stage, link)->inner;

	return inner->ops->peer_is_behind(inner, src_qp, dest_qp);
}

static uint64_t rate(struct link *link, const struct packet *packet)
{
	(void)link;
	return is_shaped(packet) ? crossing_rate(packet) : 0;
}

void stage_init(struct filter_stage *stage, struct filter *filter, struct link *inner)
{
	/* No confirm(): nothing comes in while the port is down, and faults bring ACKs with them.
	 */
	static const struct link_ops blind = { reserve, commit, .rate = rate };
	static const struct link_ops seeing = { reserve, commit, .peer_is_behind = peer_is_behind,
						.rate = rate };

	*stage = (struct filter_stage){
		{ inner->ops->peer_is_behind ? &seeing : &blind, inner->caps }, inner, filter
	};
}

bool filter_init(struct filter *filter)
{
	list_init(&filter->delayed);
	list_init(&filter->spare);
	list_init(&filter->due);
	timer_init(&filter->retry, on_retry);
	list_init(&filter->waiters);
	list_init(&filter->in_flight);
	timer_init(&filter->next_arrival, on_arrival);
	filter->random = sys_random();
	filter->sees_all = filter->capture || fault_rules_touch_packets(filter->rules);
	filter->pool = sys_pages(MAX_DELAYED * sizeof(struct delayed));
	return filter->pool;
}

void filter_end_delays(struct filter *filter)
{
	while (!list_empty(&filter->delayed))
		release(list_first(&filter->delayed, struct delayed, node));
	/* Senders may wait for room in the pool, and only a timer resumes them. */
	if (!list_empty(&filter->waiters) && !timer_going(&filter->retry))
		timer_start(filter->timers, &filter->retry, 0);
}

bool filter_release(struct filter *filter)
{
	filter_end_delays(filter);
	while (!list_empty(&filter->in_flight))
		release(list_first(&filter->in_flight, struct delayed, node));
	release_due(&filter->retry);
	return list_empty(&filter->due);
}

void filter_destroy(struct filter *filter)
{
	filter_release(filter);
	timer_stop(&filter->retry);
	timer_stop(&filter->next_arrival);
	sys_unmap(filter->pool, MAX_DELAYED * sizeof(struct delayed));
}
