#include "layouts.h"

#include <string.h>

#include "engine/engine.h"
#include "engine/qp.h"
#include "memory/layout.h"
#include "memory/mw.h"
#include "parties.h"

#define PIECES 4
#define MOST_BYTES 4096
#define STEPS 12
#define MEMORY (PLACES * PLACE_SIZE)

/* A party with an indirect key. The model of that key is the offset of each of its bytes. */
static struct end {
	struct party party;
	struct region key;
	uint64_t layout[(sizeof(struct layout) + PIECES * sizeof(struct placed_piece)) / 8];
	struct wqe_layout asked;
	struct key_piece pieces[PIECES];
	uint32_t offsets[MOST_BYTES];
} asker, server;

static uint64_t sends[16][(sizeof(struct send_wqe) + sizeof(asker.pieces)) / 8];
static uint32_t posted, completed;
static enum ibv_wc_status last_status;

static void draw_layout(struct end *end)
{
	uint32_t rounds = one_in(2) ? between(1, 8) : 0, count = between(1, PIECES), size = 0;

	for (struct key_piece *piece = end->pieces; piece < end->pieces + count; piece++) {
		uint32_t bytes = 8 * between(piece == end->pieces ? 2 : 0, rounds ? 16 : 128);

		*piece = (struct key_piece){ .iova = 8 * between(0, MEMORY / 16),
					     .length = bytes,
					     .key = end->party.region.key };
		if (rounds) {
			piece->bytes = (uint16_t)bytes;
			piece->stride = (uint16_t)(bytes + 8 * between(0, 16));
		}
	}
	end->asked = (struct wqe_layout){ .key = (end->key.key & ~KEY_TAG_MASK) |
						 between(0, KEY_TAG_MASK),
					  .changes = LAYOUT_ALL,
					  .access = IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS,
					  .count = count,
					  .rounds = rounds };
	end->asked.offset = 8 * between(0, 1);
	end->asked.iova = 8 * (uint64_t)between(0, UINT32_MAX);
	for (uint32_t round = 0; round < MAX(rounds, 1); round++)
		for (const struct key_piece *piece = end->pieces; piece < end->pieces + count;
		     piece++)
			for (uint32_t i = 0; i < (rounds ? piece->bytes : piece->length); i++)
				end->offsets[size++] = (uint32_t)piece->iova +
						       (rounds ? round * piece->stride : 0) + i;
	end->asked.length = size - end->asked.offset;
	totals.layouts++;
}

static uint8_t *wanted_at(struct end *end, uint32_t offset)
{
	return (uint8_t *)end->party.wanted + end->offsets[end->asked.offset + offset];
}

static void open_end(struct end *end, uint32_t index)
{
	party_open(&end->party, &engines[index], index);
	/* A peer gets its rights from the indirect key alone. */
	end->party.region.access = IBV_ACCESS_LOCAL_WRITE;
	end->key = (struct region){ .key = (index + 32) << KEY_TAG_BITS,
				    .pd = &end->party,
				    .kind = REGION_INDIRECT,
				    .table = &party_keys,
				    .layout = (void *)end->layout };
	end->key.layout->capacity = PIECES;
	*key_place(&party_keys, end->key.key) = &end->key;
	draw_layout(end);
	require(key_set_layout(&end->party.qp.who, &end->asked, end->pieces),
		"a layout is refused");
}

static void post_layout(void)
{
	struct send_wqe *wqe = party_post(&asker.party, WQE_LAYOUT, posted++, 0);

	draw_layout(&asker);
	wqe->num_sge = 0;
	wqe->layout = asker.asked;
	memcpy(wqe->sge, asker.pieces, sizeof(asker.pieces));
}

/* With a fence, since a READ that is repeated would see what later requests have written. */
static struct send_wqe *post_access(enum wqe_op op, uint32_t here, uint32_t there, uint32_t length)
{
	struct send_wqe *wqe = party_post(&asker.party, op, posted++, length);

	wqe->flags |= WQE_FENCE;
	wqe->sge[0] = (struct ibv_sge){ .addr = asker.asked.iova + here,
					.length = length,
					.lkey = asker.asked.key };
	wqe->remote =
		(struct wqe_remote){ .va = server.asked.iova + there, .rkey = server.asked.key };
	return wqe;
}

static void post_transfer(bool reads)
{
	uint32_t length = between(1, (uint32_t)MIN(asker.asked.length, server.asked.length));
	uint32_t here = between(0, (uint32_t)asker.asked.length - length);
	uint32_t there = between(0, (uint32_t)server.asked.length - length);

	post_access(reads ? WQE_READ : WQE_WRITE, here, there, length);
	for (uint32_t i = 0; i < length; i++) {
		if (reads)
			*wanted_at(&asker, here + i) = *wanted_at(&server, there + i);
		else
			*wanted_at(&server, there + i) = *wanted_at(&asker, here + i);
	}
}

static void post_swap(void)
{
	uint32_t length = 4 * between(1, 2);
	uint32_t there = length * between(0, (uint32_t)server.asked.length / length - 1);
	struct send_wqe *wqe = post_access(WQE_COMPARE_SWAP, 0, there, length);

	wqe->flags |= WQE_MASKED;
	wqe->remote.swap_add = random_bits();
	wqe->remote.swap_mask = UINT64_MAX;
	memcpy(wanted_at(&asker, 0), wanted_at(&server, there), length);
	memcpy(wanted_at(&server, there), &wqe->remote.swap_add, length);
}

static bool take_turns(void)
{
	for (struct cqe cqe; party_take(&asker.party, &cqe); last_status = cqe.wc.status)
		require(cqe.wc.wr_id == completed++ && (!cqe.wc.status || completed > STEPS),
			"with indirect keys, request %u completes with status %d",
			(uint32_t)cqe.wc.wr_id, cqe.wc.status);
	return completed == posted;
}

static void ignore_event(struct qp *qp, enum ibv_event_type event)
{
	(void)qp, (void)event;
}

/* The last byte of the server's key lies outside its region, so a WRITE to all must change none. */
static void write_past_region(void)
{
	uint32_t length = (uint32_t)MIN(asker.asked.length, server.asked.length);

	server.party.region.length =
		(uint64_t)(wanted_at(&server, length - 1) - server.party.wanted[0]);
	server.party.qp.raise = ignore_event;
	parties_calm();
	post_access(WQE_WRITE, 0, 0, length);
	engine_doorbell(&asker.party.qp);
	parties_run(take_turns);
	require(last_status == IBV_WC_REM_ACCESS_ERR, "a WRITE past a region has status %d",
		last_status);
}

void layouts_simulate(void)
{
	parties_begin(QP_RC);
	open_end(&asker, 0);
	open_end(&server, 1);
	asker.party.qp.srq = NULL;
	asker.party.qp.sq.entries = (char *)sends;
	asker.party.qp.sq.stride = sizeof(sends[0]);
	asker.party.qp.sq.depth = ARRAY_SIZE(sends);

	struct ibv_qp_attr attr = party_attributes();

	party_connect(&asker.party, attr, qp_number(&server.party.qp));
	party_connect(&server.party, attr, qp_number(&asker.party.qp));
	for (posted = completed = 0; posted < STEPS;) {
		if (one_in(4))
			post_layout();
		else if (one_in(4))
			post_swap();
		else
			post_transfer(one_in(2));
	}
	engine_doorbell(&asker.party.qp);
	parties_run(take_turns);
	write_past_region();
	party_check_memory(&asker.party);
	party_check_memory(&server.party);
	qp_detach(&asker.party.qp);
	qp_detach(&server.party.qp);
}
