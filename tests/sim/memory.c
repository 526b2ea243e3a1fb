#include "memory.h"

#include <string.h>

#include "memory/flusher.h"

#define GUARD_SIZE 32

/* A slow region puts off each access at times, and then all of them for a while. */
static bool is_pending(const struct region *region)
{
	struct memory *memory = container_of(region->table, struct memory, keys);
	struct slowness *slow = &memory->slowness[region - memory->regions];

	if (world.now >= slow->until && slow->spells && one_in(2)) {
		slow->spells--;
		slow->until = world.now +
			      any_scale(MICROSECOND, one_in(30) ? 500 * MILLISECOND : MILLISECOND);
	}
	totals.pending += world.now < slow->until;
	return world.now < slow->until;
}

static enum outcome transfer_slowly(const struct region *region, uint64_t at,
				    const struct transfer *transfer)
{
	return is_pending(region) ? ACCESS_PENDING : address_backing.transfer(region, at, transfer);
}

static enum outcome update_slowly(const struct region *region, uint64_t at, word_update *update,
				  const void *argument, uint64_t *old)
{
	return is_pending(region) ? ACCESS_PENDING
				  : address_backing.update(region, at, update, argument, old);
}

void buffer_slow_down(const struct buffer *buffer)
{
	static const struct backing slow = { .transfer = transfer_slowly, .update = update_slowly };
	struct memory *memory = buffer->memory;

	for (uint32_t i = 0; i < buffer->count; i++) {
		struct region *region = buffer_region(buffer, i);

		if (!one_in(memory->slow_rarity))
			continue;
		region->backing = &slow;
		memory->slowness[region - memory->regions] =
			(struct slowness){ .spells = between(1, 3) };
	}
}

/* Flushes that the flusher has carried out, less those that it has answered. */
static uint32_t written;

static enum outcome persist(const struct region *region, uint64_t at, uint64_t length,
			    uint32_t *ticket)
{
	struct memory *memory = container_of(region->table, struct memory, keys);
	enum outcome outcome = flusher_ask(region, at, length, ticket);

	totals.pending += outcome == ACCESS_PENDING;
	require(outcome != ACCESS_DONE || written--, "a flush was answered before it was written");
	memory->persisted += outcome == ACCESS_DONE;
	return outcome;
}

void memory_run(void)
{
	if (one_in(4))
		written += flusher_step();
}

void memory_begin(struct memory *memory)
{
	for (uint32_t i = 0; i < memory->region_count; i++)
		*key_place(&memory->keys, memory->regions[i].key) = NULL;
	memory->used = memory->region_count = memory->persisted = written = 0;
	memory->slow_rarity = one_in(2) ? 0 : between(2, 30);
	memory->keys.persist = persist;
	flusher_forked();
}

static void check_range(const struct memory *memory, uint32_t at, uint32_t length)
{
	if (!memcmp(memory->bytes + at, memory->shadow + at, length))
		return;
	while (memory->bytes[at] == memory->shadow[at])
		at++;
	fail("a stray write at offset %u of a host's memory: expected %#x, saw %#x", at,
	     memory->shadow[at], memory->bytes[at]);
}

void memory_check(const struct memory *memory)
{
	check_range(memory, 0, memory->used);
}

struct region *region_new(struct memory *memory, enum region_kind kind)
{
	require(memory->region_count < MAX_REGIONS, "the simulator is out of regions");

	struct region *region = &memory->regions[memory->region_count++];

	*region = (struct region){ .key = memory->region_count << KEY_TAG_BITS | between(0, 255),
				   .pd = memory,
				   .kind = kind,
				   .table = &memory->keys };
	*key_place(&memory->keys, region->key) = region;
	return region;
}

struct region *buffer_region(const struct buffer *buffer, uint32_t piece)
{
	return &buffer->memory->regions[(buffer->sge[piece].lkey >> KEY_TAG_BITS) - 1];
}

static void scribble(struct memory *memory, uint32_t at, uint32_t length)
{
	random_bytes(memory->bytes + at, length);
	memcpy(memory->shadow + at, memory->bytes + at, length);
}

static void add_piece(struct buffer *buffer, uint32_t length, uint32_t access)
{
	struct memory *memory = buffer->memory;
	struct region *region = region_new(memory, REGION_PLAIN);
	uint32_t at = memory->used + GUARD_SIZE + (length == 8 ? 0 : between(0, 7));
	uint32_t end = (uint32_t)align_up(at + length + GUARD_SIZE, 8);

	require(end <= MEMORY_SIZE, "the simulator is out of memory");
	scribble(memory, memory->used, end - memory->used);
	memory->used = end;
	region->access = access | (one_in(3) ? IBV_ACCESS_RELAXED_ORDERING : 0);
	region->is_private = true;
	region->base = (uintptr_t)(memory->bytes + at);
	region->iova = (random_bits() >> 1 & ~0xfffULL) + at;
	region->length = length;
	buffer->at[buffer->count] = at;
	buffer->sge[buffer->count++] =
		(struct ibv_sge){ .addr = region->iova, .length = length, .lkey = region->key };
}

struct buffer buffer_new(struct memory *memory, uint32_t length, uint32_t pieces, uint32_t access)
{
	struct buffer buffer = { .memory = memory, .length = length };

	for (; pieces; pieces--) {
		uint32_t size = pieces == 1 ? length : one_in(8) ? 0 : between(0, length);

		add_piece(&buffer, size, access);
		length -= size;
	}
	return buffer;
}

/* Where `offset` lies in the memory. Shortens *length to what is contiguous there. */
static uint32_t locate(const struct buffer *buffer, uint32_t offset, uint32_t *length)
{
	uint32_t piece = 0;

	require(offset + *length <= buffer->length, "%u bytes do not fit a buffer of %u",
		offset + *length, buffer->length);
	while (offset >= buffer->sge[piece].length)
		offset -= buffer->sge[piece++].length;
	*length = MIN(*length, buffer->sge[piece].length - offset);
	return buffer->at[piece] + offset;
}

void buffer_read(const struct buffer *buffer, uint32_t offset, void *to, uint32_t length)
{
	for (uint32_t done = 0, size; done < length; done += size) {
		size = length - done;
		uint32_t at = locate(buffer, offset + done, &size);

		memcpy((uint8_t *)to + done, buffer->memory->bytes + at, size);
	}
}

void buffer_expect(const struct buffer *buffer, uint32_t offset, const void *data, uint32_t length,
		   bool partly, const char *what)
{
	for (uint32_t done = 0, size; done < length; done += size) {
		size = length - done;
		uint32_t at = locate(buffer, offset + done, &size);
		const uint8_t *wanted = (const uint8_t *)data + done;
		const uint8_t *seen = buffer->memory->bytes + at;
		uint8_t *shadow = buffer->memory->shadow + at;
		bool fine = !memcmp(seen, wanted, size) || (partly && !memcmp(seen, shadow, size));

		for (uint32_t i = 0; !fine && i < size; i++)
			require(seen[i] == wanted[i] || (partly && seen[i] == shadow[i]),
				"%s: byte %u of %u: expected %#x, saw %#x", what, done + i, length,
				wanted[i], seen[i]);
		memcpy(shadow, seen, size);
	}
}

void buffer_accept_anything(const struct buffer *buffer)
{
	for (uint32_t i = 0; i < buffer->count; i++)
		memcpy(buffer->memory->shadow + buffer->at[i],
		       buffer->memory->bytes + buffer->at[i], buffer->sge[i].length);
}

void buffer_release(const struct buffer *buffer)
{
	for (uint32_t i = 0; i < buffer->count; i++) {
		check_range(buffer->memory, buffer->at[i], buffer->sge[i].length);
		scribble(buffer->memory, buffer->at[i], buffer->sge[i].length);
		*key_place(&buffer->memory->keys, buffer->sge[i].lkey) = NULL;
	}
}
