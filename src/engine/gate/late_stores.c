/* Leaves a hole in what a packet writes, or an atomic's result unwritten, and fills it in later. */
#include "engine/gate/late_stores.h"

#include <string.h>

#include "engine/gate/hostile.h"

#define WORD sizeof(uint64_t)
/* A hole, the last whole word, and the bytes after it. */
#define STORES_PER_WRITE 3

/* A range of a payload, in bytes. */
struct hole {
	uint32_t start, end;
};

static uint64_t keep_value(uint64_t old, const void *unused)
{
	(void)unused;
	return old;
}

static uint64_t take_value(uint64_t old, const void *value)
{
	(void)old;
	return *(const uint64_t *)value;
}

/* The caller holds the word's lock. A compare-and-swap that failed writes nothing. */
static void close_word(struct hostile_card *card)
{
	if (card->word_value != card->word_read)
		key_update(&card->word_access, take_value, &card->word_value, &(uint64_t){ 0 });
	card->word_address = 0;
}

/* The caller holds the word's lock. An access that has no known address may reach any. */
static void close_word_under(struct hostile_card *card, const struct access *access)
{
	struct location where;

	if (card->word_address &&
	    (!key_locate(access, &where) || (where.address < card->word_address + WORD &&
					     card->word_address < where.address + access->length)))
		close_word(card);
}

/* Only the processor's stores get lost under an atomic, and never the card's own. */
static bool card_write(const struct qp *qp, const struct access *access, const void *from,
		       enum copy_mode mode)
{
	if (!hostile_takes(qp, LIBERTY_ATOMICS))
		return key_write(access, from, mode);

	struct hostile_card *card = hostile_of(qp)->card;

	lock_take(&card->word_lock, RANK_WORD);
	close_word_under(card, access);

	bool done = key_write(access, from, mode);

	lock_release(&card->word_lock, RANK_WORD);
	return done;
}

static void land(struct hostile_engine *hostile, struct late_store *store)
{
	struct hostile_card *card = hostile->card;

	list_move(&hostile->spare_stores, &store->node);
	if (!store->word) {
		card_write(store->qp, &store->access, store->bytes, store->mode);
		return;
	}
	lock_take(&card->word_lock, RANK_WORD);
	if (card->word_address == store->word)
		close_word(card);
	lock_release(&card->word_lock, RANK_WORD);
}

void late_stores_due(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct gate, store_timer)->qp;
	struct hostile_engine *hostile = hostile_of(qp);

	timer_stop(timer);
	qp->gate->passing = false;
	list_for_each_safe(store, &hostile->stores, struct late_store, node)
		if (store->qp == qp)
			land(hostile, store);
	if (qp->resp.ack_due || qp->resp.reply_count || qp->resp.owes_answer)
		sender_wake(qp->engine, &qp->resp.sender);
}

void late_stores_land(struct qp *qp)
{
	if (late_stores_wait(qp))
		late_stores_due(&qp->gate->store_timer);
}

void late_stores_abandon(struct engine *engine)
{
	struct hostile_engine *hostile = engine->gates ? engine->gates->hostile : NULL;

	if (!hostile)
		return;
	list_for_each_safe(store, &hostile->stores, struct late_store, node) {
		if (store->word && store->word == hostile->card->word_address)
			hostile->card->word_address = 0;
		list_move(&hostile->spare_stores, &store->node);
	}
}

static bool has_room(const struct hostile_engine *hostile)
{
	uint32_t room = MAX_LATE_STORES - hostile->stores_used;

	for (const struct list *at = hostile->spare_stores.next;
	     at != &hostile->spare_stores && room < STORES_PER_WRITE; at = at->next)
		room++;
	return room >= STORES_PER_WRITE;
}

/* Starts the QP's timer, unless it is going. Returns false if the store is not to be late. */
static bool put_off(struct qp *qp, enum liberty liberty)
{
	if (!hostile_takes(qp, liberty) || !has_room(hostile_of(qp)))
		return false;
	if (late_stores_wait(qp))
		return true;

	nanos delay = hostile_delay(qp, liberty);

	if (delay)
		timer_start(&qp->engine->timers, &qp->gate->store_timer, delay);
	return delay;
}

static struct late_store *add_store(struct qp *qp, const struct access *access)
{
	struct hostile_engine *hostile = hostile_of(qp);
	struct late_store *store;

	if (list_empty(&hostile->spare_stores)) {
		store = &hostile->store_pool[hostile->stores_used++];
		list_init(&store->node);
	} else {
		store = container_of(hostile->spare_stores.prev, struct late_store, node);
	}
	list_move(&hostile->stores, &store->node);
	store->qp = qp;
	store->by = *access->by;
	store->access = *access;
	store->access.by = &store->by;
	store->relaxed = false;
	store->word = 0;
	return store;
}

static bool is_relaxed(const struct qp *qp, const struct location *where)
{
	return where->relaxed && hostile_takes(qp, LIBERTY_RELAXED);
}

static bool may_pass(const struct qp *qp, const struct packet *packet)
{
	struct access whole = { &qp->who, .right = IBV_ACCESS_REMOTE_WRITE, packet->rkey,
				packet->va, packet->dma_length };
	struct location where;

	if (!(packet_traits(packet) & IS_WRITE) || !key_locate(&whole, &where) ||
	    !is_relaxed(qp, &where))
		return false;
	list_for_each(store, &hostile_of(qp)->stores, struct late_store, node)
		if (store->qp == qp && !store->relaxed)
			return false;
	return true;
}

void late_stores_begin_request(struct qp *qp, const struct packet *packet)
{
	qp->gate->passing = late_stores_wait(qp) && may_pass(qp, packet);
	if (!qp->gate->passing)
		late_stores_land(qp);
	/* Or this request's own late bytes would hold up the ACK of those that have landed. */
	if (qp->resp.ack_due && !qp->resp.nak_sent && !qp->resp.reply_count)
		qp->resp.sender.run(&qp->resp.sender);
}

/* Aligned words stay whole. The worst hole is the widest that lets both ends of a payload land. */
static struct hole choose_hole(struct qp *qp, uintptr_t address, uint32_t length)
{
	uint32_t first = (uint32_t)(-address % WORD);
	uint32_t words = length > first ? MIN(length - first, MAX_LATE_BYTES) / WORD : 0;
	uint64_t bits = hostile_throw(qp, LIBERTY_BYTE_ORDER);
	uint32_t start = 1, end = words - (words > 2);

	if (words < 2)
		return (struct hole){ length, length };
	if (!hostile_is_fresh(qp, LIBERTY_BYTE_ORDER) && bits & 1) {
		start = bits & 2 ? 0 : (uint32_t)(bits >> 8) % words;
		end = bits & 4 ? words : start + 1 + (uint32_t)(bits >> 32) % (words - start);
	}
	return (struct hole){ first + start * (uint32_t)WORD, first + end * (uint32_t)WORD };
}

static struct access part_of(const struct access *access, uint32_t start, uint32_t end)
{
	struct access part = *access;

	part.iova += start;
	part.length = end - start;
	return part;
}

static bool write_now(const struct qp *qp, const struct access *access, const uint8_t *from,
		      uint32_t start, uint32_t end)
{
	struct access part = part_of(access, start, end);

	return start == end || card_write(qp, &part, from + start, COPY_PLAIN);
}

/* A store that faults later could no longer fail its request. A hole spans at most two pages. */
static bool can_be_filled(uintptr_t address, struct hole hole)
{
	return hole.start == hole.end || (guard_probe((void *)(address + hole.start)) &&
					  guard_probe((void *)(address + hole.end - 1)));
}

static bool write_in_order(struct qp *qp, const struct access *access, const void *from,
			   enum copy_mode mode)
{
	late_stores_land(qp);
	return card_write(qp, access, from, mode);
}

static void write_later(struct qp *qp, const struct access *access, const uint8_t *from,
			struct hole hole, enum copy_mode mode, bool relaxed)
{
	struct access part = part_of(access, hole.start, hole.end);

	if (!part.length)
		return;

	struct late_store *store = add_store(qp, &part);

	store->mode = mode;
	store->relaxed = relaxed && access->right == IBV_ACCESS_REMOTE_WRITE;
	memcpy(store->bytes, from + hole.start, part.length);
}

/* In a relaxed region, a short payload is late as a whole, and so is a long one at times. */
static bool is_wholly_late(struct qp *qp, uint32_t length)
{
	bool heads = hostile_throw(qp, LIBERTY_RELAXED) & 1;

	return length < 4 * WORD || !hostile_takes(qp, LIBERTY_BYTE_ORDER) ||
	       (heads && !hostile_is_fresh(qp, LIBERTY_RELAXED));
}

/* Where the bytes begin that land last: the last 8, and the rest of a word that they would cut. */
static uint32_t tail_of(uintptr_t address, uint32_t length)
{
	return length - (uint32_t)MIN(length, WORD + (address + length) % WORD);
}

bool late_stores_write(struct qp *qp, const struct access *access, const void *from,
		       enum copy_mode mode)
{
	uint32_t length = (uint32_t)access->length;
	struct location where = { 0 };

	if (qp->gate->passing && access->right == IBV_ACCESS_REMOTE_WRITE)
		return card_write(qp, access, from, mode);

	bool allowed = hostile_of(qp) && key_locate(access, &where);
	bool relaxed = is_relaxed(qp, &where);

	if (!allowed || !put_off(qp, relaxed ? LIBERTY_RELAXED : LIBERTY_BYTE_ORDER))
		return write_in_order(qp, access, from, mode);

	uint32_t tail = mode & COPY_ORDERED && !relaxed ? tail_of(where.address, length) : length;
	uint32_t rest = length - (uint32_t)MIN(length - tail, (where.address + length) % WORD);
	struct hole hole = relaxed && is_wholly_late(qp, length)
				   ? (struct hole){ 0, MIN(length, MAX_LATE_BYTES) }
				   : choose_hole(qp, where.address, tail);

	if (where.on_demand)
		guard_verify();
	if (!can_be_filled(where.address, hole) ||
	    !can_be_filled(where.address, (struct hole){ tail, length }))
		return write_in_order(qp, access, from, mode);
	write_later(qp, access, from, hole, COPY_PLAIN, relaxed);
	write_later(qp, access, from, (struct hole){ tail, rest }, mode, relaxed);
	write_later(qp, access, from, (struct hole){ rest, length }, mode, relaxed);
	return write_now(qp, access, from, hole.end, tail) &&
	       write_now(qp, access, from, 0, hole.start);
}

/* The caller holds the word's lock. */
static bool open_word(struct qp *qp, const struct access *access, const struct location *where)
{
	struct hostile_card *card = hostile_of(qp)->card;

	/* Another process's card would know nothing of the word. */
	if (card->word_address || !where->is_private || !put_off(qp, LIBERTY_ATOMICS) ||
	    !key_update(access, keep_value, NULL, &card->word_read))
		return false;
	card->word_value = card->word_read;
	card->word_address = where->address;
	card->word_by = *access->by;
	card->word_access = *access;
	card->word_access.by = &card->word_by;
	return true;
}

bool late_stores_update(struct qp *qp, const struct access *access, word_update *update,
			const void *argument, uint64_t *old)
{
	struct location where;
	bool done = true;

	if (!hostile_takes(qp, LIBERTY_ATOMICS))
		return key_update(access, update, argument, old);

	struct hostile_card *card = hostile_of(qp)->card;

	lock_take(&card->word_lock, RANK_WORD);
	if (access->length == WORD && key_locate(access, &where) &&
	    (card->word_address == where.address || open_word(qp, access, &where))) {
		*old = card->word_value;
		card->word_value = update(*old, argument);
		if (put_off(qp, LIBERTY_ATOMICS))
			add_store(qp, access)->word = where.address;
		else
			close_word(card);
	} else {
		close_word_under(card, access);
		done = key_update(access, update, argument, old);
	}
	lock_release(&card->word_lock, RANK_WORD);
	return done;
}
