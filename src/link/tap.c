#include "link/tap.h"

#include <stdio.h>

#include "base/log.h"
#include "base/sys.h"

#define MAX_HELD 1024
/* How long a reordered packet waits for another to overtake it. */
#define OVERTAKING_WAIT (500 * MICROSECOND)

#define FULL_LINK_WAIT (50 * MICROSECOND)

/* Only the pages that a payload reaches cost memory. */
struct held {
	struct list node;
	struct timer timer;
	struct tap *tap;
	struct fate fate;
	struct packet packet;
	struct route route;
	uint8_t payload[MAX_TSO + MAX_TSO_HEADER];
};

/* Returns false if the link is full. */
static bool pass_on(struct tap *tap, const struct packet *packet, bool damaged)
{
	struct link *inner = tap->inner;
	struct packet sent = *packet;
	struct room room;

	if (tap->taps->down)
		return !drop(tap->taps->counters, COUNT_XMIT_DISCARDS,
			     "QP %#x: dropped %s: the port went down while a fault held it back",
			     packet->src_qp, packet_name(packet));
	if (damaged && !inner->damage)
		sent = (struct packet){ packet->route, .opcode = OPCODE_DAMAGED,
					.dest_qp = packet->dest_qp, .src_qp = packet->src_qp,
					.mtu_shift = packet->mtu_shift };
	inner->reserve(inner, &sent, &room);
	if (!room.payload)
		return false;
	memcpy(room.payload, packet->payload, sent.length);
	inner->commit(inner, &sent);
	if (damaged && inner->damage)
		inner->damage(inner);
	return true;
}

/* Returns false if the link is full. Then `fate` is that of what is still to be sent. */
static bool emit(struct tap *tap, const struct packet *packet, struct fate *fate)
{
	bool twice = fate_has(fate, FAULT_DUPLICATE);

	if (!pass_on(tap, packet, fate_has(fate, FAULT_CORRUPT)))
		return false;
	fate->actions = 0;
	return !twice || pass_on(tap, packet, false);
}

static void release_due(struct timer *retry)
{
	struct taps *taps = container_of(retry, struct taps, retry);

	while (!list_empty(&taps->due)) {
		struct held *held = list_first(&taps->due, struct held, node);

		if (!emit(held->tap, &held->packet, &held->fate)) {
			timer_start(taps->timers, retry, FULL_LINK_WAIT);
			return;
		}
		list_move(&taps->spare, &held->node);
	}
}

static void release(struct held *held)
{
	struct taps *taps = held->tap->taps;

	if (taps->overtakable == held)
		taps->overtakable = NULL;
	timer_stop(&held->timer);
	list_move(&taps->due, &held->node);
	release_due(&taps->retry);
}

/* Only from a timer: within a commit, it would re-enter the sender. */
static void offer_room(struct taps *taps)
{
	if (taps->sink)
		taps->sink->room(taps->sink, &taps->waiters);
}

static void on_retry(struct timer *retry)
{
	release_due(retry);
	offer_room(container_of(retry, struct taps, retry));
}

static void on_due(struct timer *timer)
{
	struct held *held = container_of(timer, struct held, timer);

	release(held);
	offer_room(held->tap->taps);
}

static struct held *hold(struct tap *tap, const struct packet *packet, const struct fate *fate,
			 nanos delay)
{
	struct taps *taps = tap->taps;
	struct held *held = list_empty(&taps->spare)
				    ? &taps->pool[taps->pool_used++]
				    : container_of(taps->spare.prev, struct held, node);

	if (held->tap)
		list_remove(&held->node);
	list_append(&taps->held, &held->node);
	held->tap = tap;
	held->fate = *fate;
	held->route = *packet->route;
	held->packet = *packet;
	held->packet.route = &held->route;
	held->packet.payload = memcpy(held->payload, packet->payload, packet->length);
	timer_init(&held->timer, on_due);
	timer_start(taps->timers, &held->timer, delay);
	return held;
}

static void reserve(struct link *link, const struct packet *packet, struct room *room)
{
	struct tap *tap = container_of(link, struct tap, link);
	struct taps *taps = tap->taps;

	if (taps->pool_used == MAX_HELD && list_empty(&taps->spare)) {
		*room = (struct room){ .waiters = &taps->waiters };
		return;
	}
	/* Only to learn whether it is full. */
	tap->inner->reserve(tap->inner, packet, room);
	if (room->payload)
		*room = (struct room){ taps->payload };
}

static void record(struct taps *taps, const struct packet *packet, const struct fate *fate)
{
	char note[96] = "", delay[32] = "";

	if (fate->delay)
		snprintf(delay, sizeof(delay), " delayed %llu us",
			 (unsigned long long)(fate->delay / MICROSECOND));
	if (fate_has(fate, FAULT_LOSS))
		snprintf(note, sizeof(note), "fault: lost");
	else if (fate->actions)
		snprintf(note, sizeof(note), "fault:%s%s%s%s",
			 fate_has(fate, FAULT_CORRUPT) ? " corrupted" : "",
			 fate_has(fate, FAULT_DUPLICATE) ? " duplicated" : "",
			 fate_has(fate, FAULT_REORDER) ? " reordered" : "", delay);
	if (*note)
		explain("QP %#x: %s with PSN %#x for QP %#x: %s", packet->src_qp,
			packet_name(packet), packet->psn, packet->dest_qp, note);
	if (!taps->capture)
		return;
	capture_packet(taps->capture, packet,
		       CAPTURE_OUT | (fate_has(fate, FAULT_CORRUPT) && !fate_has(fate, FAULT_LOSS)
					      ? CAPTURE_DAMAGED
					      : 0),
		       note);
	if (fate_has(fate, FAULT_DUPLICATE) && !fate_has(fate, FAULT_LOSS))
		capture_packet(taps->capture, packet, CAPTURE_OUT, "fault: the duplicate");
}

static void commit(struct link *link, const struct packet *reserved)
{
	struct tap *tap = container_of(link, struct tap, link);
	struct taps *taps = tap->taps;
	struct packet packet = *reserved;

	packet.payload = taps->payload;

	struct fate fate = dice_throw(taps->dice, taps->rules, fault_kind_of(&packet));

	record(taps, &packet, &fate);
	if (fate_has(&fate, FAULT_LOSS))
		return;
	if (fate.delay) {
		hold(tap, &packet, &fate,
		     fate.delay + (fate_has(&fate, FAULT_REORDER) ? OVERTAKING_WAIT : 0));
	} else if (fate_has(&fate, FAULT_REORDER) && !taps->overtakable) {
		taps->overtakable = hold(tap, &packet, &fate, OVERTAKING_WAIT);
	} else {
		if (!emit(tap, &packet, &fate))
			release(hold(tap, &packet, &fate, 0));
		if (taps->overtakable)
			release(taps->overtakable);
	}
}

static bool holding(struct link *link, uint32_t src_qp, uint32_t dest_qp, bool awaits_response)
{
	struct link *inner = container_of(link, struct tap, link)->inner;

	return inner->holding(inner, src_qp, dest_qp, awaits_response);
}

struct link *tap_init(struct tap *tap, struct taps *taps, struct link *inner)
{
	*tap = (struct tap){ { .reserve = reserve,
			       .commit = commit,
			       .holding = inner->holding ? holding : NULL,
			       .segment = inner->segment,
			       .window = inner->window },
			     inner,
			     taps };
	return &tap->link;
}

bool taps_init(struct taps *taps)
{
	list_init(&taps->held);
	list_init(&taps->spare);
	list_init(&taps->due);
	timer_init(&taps->retry, on_retry);
	list_init(&taps->waiters);
	taps->pool = sys_pages(MAX_HELD * sizeof(struct held));
	return taps->pool;
}

bool taps_release(struct taps *taps)
{
	while (!list_empty(&taps->held))
		release(list_first(&taps->held, struct held, node));
	release_due(&taps->retry);
	return list_empty(&taps->due);
}

void taps_destroy(struct taps *taps)
{
	taps_release(taps);
	timer_stop(&taps->retry);
	sys_unmap(taps->pool, MAX_HELD * sizeof(struct held));
}
