/* Stalls a QP, and keeps copies of its packets until the release. */
#include "engine/gate/hold.h"

#include <string.h>

#include "base/log.h"

static struct kept_packet *find_place(struct packet_store *store)
{
	if (!list_empty(&store->spare))
		return container_of(store->spare.prev, struct kept_packet, node);
	if (store->used == MAX_KEPT_PACKETS)
		return NULL;
	list_init(&store->pool[store->used].node);
	return &store->pool[store->used++];
}

enum hold gate_hold_state(const struct qp *qp)
{
	if (qp->gate->held)
		return HELD;
	if (qp->gate->replaying)
		return RELEASING;
	return timer_going(&qp->gate->rule_timer) ? HELD_BY_RULE : NOT_HELD;
}

void gate_hold(struct qp *qp)
{
	if (!qp->gated)
		gate_init(qp);
	qp->gated = qp->gate->held = true;
}

void gate_keep(struct qp *qp, const struct packet *packet)
{
	struct gate *gate = qp->gate;
	bool *lost =
		packet_traits(packet) & IS_RESPONSE ? &gate->lost.response : &gate->lost.request;
	/* A payload by reference can be fetched only now. */
	bool fits = !*lost && !packet_has_reference(packet) && packet->length <= MAX_KEPT_BYTES;
	struct kept_packet *kept = fits ? find_place(qp->engine->gates->packet_store) : NULL;

	if (!kept) {
		*lost = true;
		(void)drop(qp->engine->counters, COUNT_OUT_OF_BUFFER,
			   "QP %#x: dropped %s: the QP %s, and cannot keep that much",
			   qp_number(qp), packet_name(packet),
			   gate->held ? "is held" : "waits for the GPU");
		return;
	}
	list_move(&gate->kept, &kept->node);
	kept->packet = *packet;
	kept->packet.payload = kept->payload;
	if (packet->length)
		memcpy(kept->payload, packet->payload, packet->length);
	if (packet->route) {
		kept->route = *packet->route;
		kept->packet.route = &kept->route;
	}
}

const struct packet *hold_oldest(const struct qp *qp)
{
	return &list_first(&qp->gate->kept, struct kept_packet, node)->packet;
}

struct packet *hold_take_oldest(struct qp *qp)
{
	struct kept_packet *kept = list_first(&qp->gate->kept, struct kept_packet, node);

	list_move(&qp->engine->gates->packet_store->spare, &kept->node);
	return &kept->packet;
}

void hold_forget(struct qp *qp)
{
	while (!list_empty(&qp->gate->kept))
		hold_take_oldest(qp);
	qp->gate->lost = (struct lost_packets){ 0 };
}

struct lost_packets gate_release(struct qp *qp,
				 void (*execute)(struct qp *qp, struct packet *packet))
{
	struct gate *gate = qp->gate;

	timer_stop(&gate->rule_timer);
	gate->held = false;
	gate->replaying = true;
	while (!list_empty(&gate->kept))
		execute(qp, hold_take_oldest(qp));
	gate->replaying = false;

	struct lost_packets lost = gate->lost;

	hold_forget(qp);
	qp->gated = gates_are_in_use(qp->engine->gates);
	return lost;
}
