#include "pauses.h"

#include <string.h>

#include "engine/engine.h"
#include "engine/gate/state.h"
#include "engine/qp.h"
#include "holds.h"
#include "parties.h"

static struct party asker, server;

static struct {
	uint32_t slow_from; /* the first byte of the second WRITE that is not there at once */
	nanos until;
	bool fails; /* it never comes, so no later packet asks for an ACK */
	uint32_t completed;
} story;

static enum outcome transfer_late(const struct region *region, uint64_t at,
				  const struct transfer *transfer)
{
	if (at + transfer->length > (uintptr_t)asker.memory[1] + story.slow_from) {
		if (world.now < story.until)
			return ACCESS_PENDING;
		if (story.fails)
			return ACCESS_FAULT;
	}
	return address_backing.transfer(region, at, transfer);
}

static bool passes(const struct packet *packet)
{
	return packet->src_qp == qp_number(&asker.qp) || world.now >= story.until;
}

static void post_write(uint32_t place, uint32_t length, uint32_t landing)
{
	party_post(&asker, WQE_WRITE, place, length)->remote =
		(struct wqe_remote){ .va = (uint64_t)place * PLACE_SIZE,
				     .rkey = server.region.key };
	memcpy(server.wanted[place], asker.memory[place], landing);
}

static bool take_turns(void)
{
	for (struct cqe cqe; party_take(&asker, &cqe); story.completed++)
		require(cqe.wc.wr_id == story.completed &&
				cqe.wc.status == (story.completed && story.fails
							  ? IBV_WC_LOC_PROT_ERR
							  : IBV_WC_SUCCESS),
			"around a pause, request %u completes with status %d",
			(uint32_t)cqe.wc.wr_id, cqe.wc.status);
	return story.completed == 2;
}

static void begin(uint8_t timeout)
{
	parties_begin(QP_RC);
	parties_calm();
	parties_censor(passes);
	party_open(&asker, &engines[0], 0);
	party_open(&server, &engines[1], 1);
	asker.qp.srq = NULL;

	struct ibv_qp_attr attr = party_attributes();

	attr.timeout = timeout;
	party_connect(&asker, attr, qp_number(&server.qp));
	party_connect(&server, attr, qp_number(&asker.qp));
	memset(&story, 0, sizeof(story));
}

static void end(void)
{
	party_check_memory(&server);
	qp_detach(&asker.qp);
	qp_detach(&server.qp);
}

static void a_requester_waits_for_its_payload(void)
{
	static const struct backing late = { .transfer = transfer_late };

	begin(12);
	asker.region.backing = &late;
	story.slow_from = MIN_MTU * between(1, PLACE_SIZE / MIN_MTU - 1);
	story.until = world.now + any_scale(MICROSECOND, 40 * MILLISECOND);
	story.fails = one_in(2);
	post_write(0, 8, 8);
	post_write(1, PLACE_SIZE, story.fails ? story.slow_from : PLACE_SIZE);
	engine_doorbell(&asker.qp);
	parties_run(take_turns);
	/* With --hostile, a message that is cut short may leave any part of its bytes. */
	if (story.fails)
		memcpy(server.wanted[1], server.memory[1], story.slow_from);
	end();
}

static bool is_quiet(void)
{
	return true;
}

/* There is no timeout, so only the NAK of the release can end the requests. */
static void a_held_responder_drops_only_duplicates(void)
{
	static struct gates plain;

	begin(0);
	story.until = NEVER;
	post_write(0, 8, 8);
	post_write(1, 8, 8);
	engine_doorbell(&asker.qp);
	parties_run(is_quiet);
	if (!engines[1].gates)
		engines[1].gates = &plain;
	engines[1].gates->packet_store = holds_new_store(0);
	engines[1].gates->packet_store->used = MAX_KEPT_PACKETS;
	engine_hold(&server.qp);
	parties_replay();
	story.until = 0;
	engine_release(&server.qp);
	parties_run(take_turns);
	end();
}

void pauses_simulate(void)
{
	a_requester_waits_for_its_payload();
	a_held_responder_drops_only_duplicates();
}
