/*
 * The page faults of --hostile. A card has no page of an on-demand region at first. It answers a
 * request that needs one with an RNR NAK, and has the page by the time of the retry.
 */
#include "base/log.h"
#include "engine/atomic.h"
#include "engine/gate/far_writes.h"
#include "engine/gate/hostile.h"
#include "engine/gate/late_stores.h"
#include "engine/pending.h"
#include "engine/receives.h"

#define CARD_PAGE_SIZE 4096
/* Pages that share a bit only miss their fault. No bit is cleared, so a retry always passes. */
#define PAGE_BITS (1U << 22)

/* For all lanes of the process; atomic. */
static uint64_t touched[PAGE_BITS / 64];

bool gate_fetch_pages(uint32_t key, uintptr_t address, uint64_t length)
{
	uint64_t seed = either_key(key), offset = next_random(&seed) % PAGE_BITS;
	bool lacked = false;

	for (uint64_t page = address / CARD_PAGE_SIZE;
	     length && page <= (address + length - 1) / CARD_PAGE_SIZE; page++) {
		uint64_t *word = &touched[(page + offset) % PAGE_BITS / 64];
		uint64_t bit = 1ULL << (page + offset) % 64;

		if (load_relaxed(word) & bit)
			continue;
		atomic_or(word, bit);
		lacked = true;
	}
	return lacked;
}

static bool faults(const struct access *access)
{
	struct location where;

	return key_locate(access, &where) && where.on_demand &&
	       gate_fetch_pages(access->key, where.address, access->length);
}

/* A SEND does not say how long it is, so its whole receive is brought in. */
static bool receive_faults(struct qp *qp)
{
	struct accessor by = recv_accessor(qp);
	bool any = false;

	if (qp_matches_tags(qp) || !take_recv(qp))
		return false;
	for (uint32_t i = 0; i < qp->resp.recv->num_sge; i++) {
		const struct ibv_sge *sge = &qp->resp.recv->sge[i];

		any |= faults(&(struct access){ .by = &by,
						.right = IBV_ACCESS_LOCAL_WRITE,
						.key = sge->lkey,
						.iova = sge->addr,
						.length = sge->length });
	}
	return any;
}

static bool request_faults(struct qp *qp, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);
	struct access access = { .by = &qp->who,
				 .key = packet->rkey,
				 .iova = packet->va,
				 .length = packet->dma_length };

	if (traits & IS_SEND)
		return packet->length && receive_faults(qp);
	if (traits & (IS_ATOMIC | IS_ATOMIC_WRITE)) {
		access.right =
			traits & IS_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_WRITE;
		return atomic_range(packet, &access) && faults(&access);
	}
	access.right = traits & IS_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	return traits & (IS_READ | IS_WRITE) && faults(&access);
}

uint8_t gate_begin_request(struct qp *qp, const struct packet *packet)
{
	if (far_of(qp) && qp_is_reliable(qp) && far_blocks(qp, packet))
		return NAK_PENDING;
	if (qp_is_reliable(qp) && hostile_takes(qp, LIBERTY_PAGE_FAULT) &&
	    request_faults(qp, packet) && hostile_affords(qp, rnr_delay(qp->attr.min_rnr_timer)))
		return refuse(
			AETH_RNR_NAK | qp->attr.min_rnr_timer,
			"QP %#x: %s gets an RNR NAK: it is the first to touch an on-demand page, and --hostile has that fault",
			qp_number(qp), packet_name(packet));
	late_stores_begin_request(qp, packet);
	return 0;
}
