/*
 * A small world of its own, for XRC, DC, tag matching and indirect keys: three engines on one wire,
 * which loses, repeats and reorders a few packets. No request is flawed there, and the retries
 * suffice.
 */
#pragma once

#include "engine/state.h"
#include "engine/tag_matching.h"
#include "queue/cq.h"
#include "world.h"

#define REQUESTS 16
#define PLACES (2 * REQUESTS)
#define PLACE_SIZE 1024
#define ENGINES 3

/* A QP or an SRQ, with a PD, a CQ and a memory of its own. Each request has its own place there. */
struct party {
	struct qp qp;
	struct srq srq; /* the QP's, unless `qp.srq` is cleared */
	struct resource resources[MIN_RESOURCES];
	struct tagged_message tagged;
	struct cq cq;
	struct cqe cqes[4 * REQUESTS];
	uint64_t sends[RENDEZVOUS_WQES][(sizeof(struct send_wqe) + RENDEZVOUS_SIZE) / 8];
	uint64_t receives[REQUESTS + 1][(sizeof(struct recv_wqe) + sizeof(struct ibv_sge)) / 8];
	struct region region;
	_Alignas(8) uint8_t memory[PLACES][PLACE_SIZE], wanted[PLACES][PLACE_SIZE];
};

extern struct engine engines[ENGINES];
extern struct key_table party_keys;
extern const struct route party_route;

/* Empties the wire, which is for QPs of this kind, and starts the engines afresh. */
void parties_begin(enum qp_kind kind);
/*
 * Makes the wire sound, and has parties_run() hold this party at times. No QP has a timeout then,
 * so the release alone must make up for what could not be kept. Call it before party_open().
 */
void parties_hold(struct party *party, struct engine *engine);
/* From now on the wire carries only the packets that `passes` lets through. NULL is for all. */
void parties_censor(bool (*passes)(const struct packet *packet));
/* From now on the wire has no faults of its own. */
void parties_calm(void);
/* Delivers late copies of the first packets of this run, in their order. */
void parties_replay(void);
/* Gives `take_turns` its turn after each step, until it returns true and all is quiet. */
void parties_run(bool (*take_turns)(void));

void party_open(struct party *party, struct engine *engine, uint32_t index);
/* For a QP in RTS whose PSNs will soon wrap. The peer needs the same, but for `dest_qp_num`. */
struct ibv_qp_attr party_attributes(void);
void party_connect(struct party *party, struct ibv_qp_attr attr, uint32_t dest_qp);

struct ibv_sge party_place(const struct party *party, uint32_t place, uint32_t length);
/* A signalled request for a place, whose number is its wr_id. */
struct send_wqe *party_post(struct party *party, enum wqe_op op, uint32_t place, uint32_t length);
void party_post_receive(struct party *party, uint32_t place);
/* Takes the next completion. Returns false if there is none. */
bool party_take(struct party *party, struct cqe *cqe);
/* The same, for one that must be a success. */
bool party_poll(struct party *party, struct cqe *cqe);
/* Fails unless the whole memory is as wanted. */
void party_check_memory(const struct party *party);
