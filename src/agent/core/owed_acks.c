/* Reads a lane's owed ACKs, and sends them as it would have. */
#include "agent/core/owed_acks.h"

#include "abi/lab_state.h"
#include "agent/core/lanes.h"

/* Well within the shortest time in which a peer can use up seven retries. */
#define PERIOD (50 * MILLISECOND)
/* A lane that runs holds none for so long. */
#define OVERDUE (10 * MILLISECOND)

static void send_older(uint32_t lane_id, nanos than, packet_sender *send)
{
	if (shared->down >> shared->lanes[lane_id].device & 1)
		return;
	for (int place = 0; place < MAX_OWED_ACKS; place++) {
		struct owed_ack copy;
		struct packet ack;

		if (owed_ack_read(&shared->owed_acks[lane_id][place], &copy, &ack) &&
		    copy.since < than && copy.route.link == LINK_UDP)
			send(&ack, (const uint8_t *)"");
	}
}

void owed_acks_end(uint32_t lane_id, packet_sender *send)
{
	send_older(lane_id, NEVER, send);
}

nanos owed_acks_run(packet_sender *send)
{
	static nanos due;
	nanos now = sys_now();

	/* There a stopped process's peers wait for it. */
	if (lab)
		return NEVER;
	if (now < due)
		return due;
	for (uint32_t lane_id = 0; lane_id < MAX_LANE_IDS; lane_id++)
		if (lane_id_owner(lane_id))
			send_older(lane_id, now - OVERDUE, send);
	return due = now + PERIOD;
}
