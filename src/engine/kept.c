/* Keeps copies of packets in the engine's store. */
#include "engine/kept.h"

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

void kept_add(struct qp *qp, const struct packet *packet)
{
	struct gate *gate = &qp->gate;
	bool *lost =
		packet_traits(packet) & IS_RESPONSE ? &gate->lost_response : &gate->lost_request;
	/* A payload by reference can be fetched only now. */
	bool fits = !*lost && !packet_has_reference(packet) && packet->length <= MAX_KEPT_BYTES;
	struct kept_packet *kept = fits ? find_place(qp->engine->packet_store) : NULL;

	if (!kept) {
		*lost = true;
		(void)drop(qp->engine->counters, COUNT_OUT_OF_BUFFER,
			   "QP %#x: dropped %s: the QP is held, and cannot keep that much",
			   qp_number(qp), packet_name(packet));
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

struct packet *kept_take(struct qp *qp)
{
	if (list_empty(&qp->gate.kept))
		return NULL;

	struct kept_packet *kept = list_first(&qp->gate.kept, struct kept_packet, node);

	list_move(&qp->engine->packet_store->spare, &kept->node);
	return &kept->packet;
}

void kept_forget(struct qp *qp)
{
	while (kept_take(qp))
		;
	qp->gate.lost_request = qp->gate.lost_response = false;
}
