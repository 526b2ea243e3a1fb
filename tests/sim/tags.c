#include "tags.h"

#include <infiniband/tm_types.h>
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "parties.h"
#include "queue/tag_list.h"

#define DIFFERENT_TAGS 3

struct headers {
	struct ibv_tmh tag;
	struct ibv_rvh data;
};

static struct party sender, receiver;

static struct {
	struct message {
		struct headers headers;
		uint8_t sent[PLACE_SIZE]; /* the sender's place, as it was posted */
		uint32_t length;	  /* of its data, which follows the headers that it has */
		uint32_t handle;	  /* of its tag, once that is posted */
		bool has_tag, matched, arrived, finished;
	} messages[REQUESTS];
	uint32_t asked;	     /* how many the receiving program has asked for */
	uint32_t unexpected; /* how many of those that found no tag it has seen */
	uint32_t sent, arrived, fins_due;
} run;

static bool is_rendezvous(const struct message *message)
{
	return message->headers.tag.opcode == IBV_TMH_RNDV;
}

static uint32_t header_size(const struct message *message)
{
	return is_rendezvous(message) ? RENDEZVOUS_SIZE : TAG_HEADER_SIZE;
}

static uint32_t size_on_wire(const struct message *message)
{
	return header_size(message) + (is_rendezvous(message) ? 0 : message->length);
}

static void post_message(uint32_t number)
{
	struct message *message = &run.messages[number];
	struct headers *headers = &message->headers;

	message->length = between(0, PLACE_SIZE - RENDEZVOUS_SIZE);
	headers->tag.opcode = one_in(2) ? IBV_TMH_EAGER : IBV_TMH_RNDV;
	headers->tag.app_ctx = htobe32(number);
	headers->tag.tag = htobe64(between(1, DIFFERENT_TAGS));
	headers->data =
		(struct ibv_rvh){ htobe64(party_place(&sender, number, 0).addr + RENDEZVOUS_SIZE),
				  htobe32(sender.region.key), htobe32(message->length) };
	memcpy(sender.memory[number], headers, header_size(message));
	memcpy(sender.wanted[number], headers, header_size(message));
	memcpy(message->sent, sender.memory[number], PLACE_SIZE);
	party_post(&sender, WQE_SEND, number, size_on_wire(message));
	totals.tagged_messages++;
}

static bool can_ask(void)
{
	return run.asked < REQUESTS && !list_empty(&receiver.srq.tags->spare);
}

static void ask_for_next(void)
{
	uint32_t number = run.asked++;
	struct message *message = &run.messages[number];
	struct tag_entry entry = { .tag = be64toh(message->headers.tag.tag),
				   UINT64_MAX,
				   number,
				   party_place(&receiver, number, PLACE_SIZE) };

	if (message->arrived)
		return;
	tag_list_add(receiver.srq.tags, &entry);
	message->handle = entry.handle;
	message->has_tag = true;
}

/* Its entry may hold another tag by now, which must stay. */
static void remove_by_stale_handle(void)
{
	const struct message *message = &ANY_OF(run.messages);

	if (!message->has_tag || !(message->matched || message->arrived))
		return;
	require(!tag_list_remove(receiver.srq.tags, message->handle),
		"tags: the stale handle %#x has removed a tag", message->handle);
	totals.stale_handles++;
}

/* The completion's place must now begin with these bytes. */
static void expect_bytes(struct party *party, const struct ibv_wc *wc, const void *bytes,
			 uint32_t length)
{
	memcpy(party->wanted[wc->wr_id], bytes, length);
	require(wc->byte_len == length &&
			!memcmp(party->memory[wc->wr_id], party->wanted[wc->wr_id], PLACE_SIZE),
		"tags: at %#x, receive %u completes with %u bytes, and without the %u that it should have",
		qp_number(&party->qp), (uint32_t)wc->wr_id, wc->byte_len, length);
}

/* The message whose header an ordinary receive has. */
static uint32_t number_in(const struct party *party, const struct ibv_wc *wc)
{
	uint32_t number = be32toh(((const struct ibv_tmh *)party->memory[wc->wr_id])->app_ctx);

	require(number < REQUESTS, "tags: a receive has a header that was never sent");
	return number;
}

static void note_arrival(struct message *message)
{
	require(!message->arrived, "tags: message %td arrives twice", message - run.messages);
	message->arrived = true;
	run.arrived++;
}

static void take_unexpected(const struct ibv_wc *wc)
{
	uint32_t number = number_in(&receiver, wc);
	struct message *message = &run.messages[number];

	expect_bytes(&receiver, wc, message->sent, size_on_wire(message));
	note_arrival(message);
	require(number >= run.asked || tag_list_remove(receiver.srq.tags, message->handle),
		"tags: message %u was unexpected, but another has taken its tag", number);
	tag_list_report(receiver.srq.tags, ++run.unexpected);
}

static void take_matched(const struct cqe *cqe)
{
	uint32_t number = (uint32_t)cqe->wc.wr_id;
	struct message *message = &run.messages[number];

	if (cqe->wc.wc_flags & IBV_WC_TM_MATCH) {
		require(!message->matched && cqe->tag_context == number &&
				cqe->tag == be64toh(message->headers.tag.tag),
			"tags: receive %u has matched message %u", number, cqe->tag_context);
		message->matched = true;
		run.fins_due += is_rendezvous(message);
	}
	if (!(cqe->wc.wc_flags & IBV_WC_TM_DATA_VALID))
		return;
	require(message->matched, "tags: receive %u has its data before its match", number);
	expect_bytes(&receiver, &cqe->wc, message->sent + header_size(message), message->length);
	note_arrival(message);
}

static void take_fin(const struct ibv_wc *wc)
{
	uint32_t number = number_in(&sender, wc);
	struct message *message = &run.messages[number];
	struct headers fin = message->headers;

	fin.tag.opcode = IBV_TMH_FIN;
	expect_bytes(&sender, wc, &fin, sizeof(fin));
	require(is_rendezvous(message) && !message->finished, "tags: message %u has a needless FIN",
		number);
	message->finished = true;
	/* The data is the sender's again. */
	memset(sender.memory[number] + RENDEZVOUS_SIZE, 0, message->length);
	memset(sender.wanted[number] + RENDEZVOUS_SIZE, 0, message->length);
	run.fins_due--;
}

static void give_receive(struct party *party)
{
	if (party->srq.queue.head < REQUESTS && one_in(2))
		party_post_receive(party, REQUESTS + party->srq.queue.head);
}

static bool take_turns(void)
{
	struct cqe cqe;

	give_receive(&sender);
	give_receive(&receiver);
	if (can_ask() && one_in(3))
		ask_for_next();
	remove_by_stale_handle();
	while (one_in(2) && party_poll(&receiver, &cqe)) {
		require(cqe.wc.opcode == IBV_WC_TM_RECV, "tags: a completion has opcode %d",
			cqe.wc.opcode);
		if (cqe.wc.wr_id < REQUESTS)
			take_matched(&cqe);
		else
			take_unexpected(&cqe.wc);
	}
	while (party_poll(&sender, &cqe)) {
		if (cqe.wc.wr_id >= REQUESTS)
			take_fin(&cqe.wc);
		else
			require(cqe.wc.wr_id == run.sent++, "tags: a send completes out of turn");
	}
	return run.sent == REQUESTS && run.arrived == REQUESTS && !run.fins_due;
}

void tags_simulate(void)
{
	struct tag_list *list = calloc(1, sizeof(*list) + REQUESTS * sizeof(struct tag_entry));

	require(list, "the simulator is out of memory");
	memset(&run, 0, sizeof(run));
	parties_begin(QP_RC);
	if (one_in(3)) {
		bool at_sender = one_in(2);

		parties_hold(at_sender ? &sender : &receiver, &engines[!at_sender]);
	}
	party_open(&sender, &engines[0], 0);
	party_open(&receiver, &engines[1], 1);
	/* A short list uses its entries again. */
	tag_list_init(list, REQUESTS >> between(0, 3));
	receiver.srq.tags = list;
	/* A short queue makes some requests for a rendezvous wait. */
	receiver.qp.sq.depth >>= between(0, 5);

	struct ibv_qp_attr attr = party_attributes();

	party_connect(&sender, attr, qp_number(&receiver.qp));
	party_connect(&receiver, attr, qp_number(&sender.qp));
	for (uint32_t number = 0; number < REQUESTS; number++)
		post_message(number);
	for (uint32_t early = between(0, REQUESTS); run.asked < early && can_ask();)
		ask_for_next();
	engine_doorbell(&sender.qp);
	parties_run(take_turns);
	require(!cq_count(&receiver.cq), "tags: the receiver has a completion too many");
	require(tag_list_in_step(list), "tags: the engine has counted %u unexpected messages of %u",
		list->unexpected, run.unexpected);
	party_check_memory(&sender);
	party_check_memory(&receiver);
	free(list);
}
