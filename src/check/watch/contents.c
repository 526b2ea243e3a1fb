/* Sums buffers, and swaps junk into and out of them. */
#include "check/watch/contents.h"

#include "base/crc.h"
#include "base/valgrind.h"
#include "check/watch/tools.h"

/* Most of a large receive is never used, so only its start is summed. */
#define MAX_SUMMED_RECEIVE (64 * 1024)
#define MAX_JUNK_BYTES 4096
#define MAX_JUNKS 1024
/* Junk takes these values in steps, so no two bytes of it that lie close together are the same. */
#define FIRST_JUNK_VALUE 0x81
#define JUNK_VALUES 125
#define JUNK_STEP 37
/* A byte that equals its junk, with no other such byte this near, is the program's own by chance.
 */
#define JUNK_REACH 8

struct junk {
	struct junk *next_spare;
	uint8_t saved[MAX_JUNK_BYTES];
};

static struct junk *junks, *spare_junk;
static uint32_t junks_used;
/* Some programs call verbs on small stacks. */
static uint8_t scratch[MAX_JUNK_BYTES];

/* Returns false if the memory is gone. */
static bool compute_sum(uintptr_t start, uint32_t length, uint32_t *crc)
{
	if (!tools_allow(start, length))
		return false;
	*crc = 0;
	for (uint32_t at = 0, size; at < length; at += size) {
		size = MIN(length - at, sizeof(scratch));
		if (!guard_copy(scratch, (const void *)(start + at), size, COPY_PLAIN))
			return false;
		valgrind_define(scratch, size);
		*crc = crc_extend(*crc, scratch, size, NULL);
	}
	return true;
}

static bool sum_body(const struct watched_buffer *buffer, uint32_t *crc)
{
	uint32_t most = buffer->request->role == ROLE_SEND ? UINT32_MAX : MAX_SUMMED_RECEIVE;

	return compute_sum(buffer->range.start, MIN(buffer_body(buffer), most), crc);
}

static bool sum_tail(const struct watched_buffer *buffer, uint32_t *crc)
{
	return buffer_body(buffer) < buffer->sge.length &&
	       compute_sum(buffer->range.end - TAIL_LENGTH, TAIL_LENGTH, crc);
}

void contents_sum(struct watched_buffer *buffer)
{
	buffer->summed = checking && sum_body(buffer, &buffer->crc);
	buffer->tail_summed = checking && sum_tail(buffer, &buffer->tail_crc);
}

static void report(struct watched_buffer *buffer, bool exists)
{
	const struct watched_request *request = buffer->request;
	const char *change = request->role == ROLE_SEND ? "changed" : "written";

	buffer->summed = buffer->tail_summed = false;
	finding(FINDING_BUFFER,
		"%s: the buffer of %s %#llx, %u bytes at %p, was %s before its completion; it was posted at %s",
		OBJECT_TEXT(request->watch->object), request_kind(request),
		(unsigned long long)request->wr_id, buffer->sge.length,
		(const void *)buffer->range.start, exists ? change : "unmapped",
		PLACE_TEXT(&request->place));
}

void contents_check(struct watched_buffer *buffer)
{
	uint32_t crc = 0;
	bool exists = buffer->summed && sum_body(buffer, &crc);

	if (buffer->summed && (!exists || crc != buffer->crc))
		report(buffer, exists);
}

void contents_check_tail(struct watched_buffer *buffer, uintptr_t end)
{
	uint32_t crc = 0;

	if (buffer->tail_summed && end >= buffer->range.end && sum_tail(buffer, &crc) &&
	    crc != buffer->tail_crc)
		report(buffer, true);
	if (end > buffer->range.start + buffer_body(buffer))
		buffer->tail_summed = false;
}

static uint32_t junk_length(const struct watched_buffer *buffer)
{
	return MIN(buffer_body(buffer), MAX_JUNK_BYTES);
}

/* No byte is 0 or all ones, which a program might take for "nothing yet". */
static uint8_t junk_byte(uint32_t offset)
{
	uint64_t step = settings_get()->hostility.seed % JUNK_VALUES + (uint64_t)offset * JUNK_STEP;

	return (uint8_t)(FIRST_JUNK_VALUE + step % JUNK_VALUES);
}

/* By its key, so that the junk goes where the message would. `bytes` stands for the whole buffer.
 */
static bool move_part(const struct watched_buffer *buffer, uint8_t *bytes, uint32_t start,
		      uint32_t end, bool writing)
{
	struct access access = { .by = &buffer->request->watch->by,
				 .what = "receive",
				 .right = IBV_ACCESS_LOCAL_WRITE,
				 .key = buffer->sge.lkey,
				 .iova = buffer->sge.addr + start,
				 .length = end - start };

	return tools_allow(buffer->range.start + start, access.length) &&
	       key_transfer(access, (struct transfer){ .buffer = (char *)bytes + start,
						       .length = access.length,
						       .writing = writing,
						       .by_observer = true });
}

static bool move_start(const struct watched_buffer *buffer, uint8_t *bytes, bool writing)
{
	return move_part(buffer, bytes, 0, junk_length(buffer), writing);
}

static struct junk *take_junk(void)
{
	struct junk *junk = spare_junk;

	if (junk) {
		spare_junk = junk->next_spare;
		return junk;
	}
	junks = junks ?: sys_pages(MAX_JUNKS * sizeof(*junks));
	return junks && junks_used < MAX_JUNKS ? &junks[junks_used++] : NULL;
}

static void give_back_junk(struct watched_buffer *buffer)
{
	buffer->junk->next_spare = spare_junk;
	spare_junk = buffer->junk;
	buffer->junk = NULL;
}

void contents_spoil(struct watched_buffer *buffer)
{
	if (!takes_liberty(&settings_get()->hostility, LIBERTY_JUNK) ||
	    !(buffer->junk = take_junk()))
		return;
	for (uint32_t at = 0; at < junk_length(buffer); at++)
		scratch[at] = junk_byte(at);
	if (!move_start(buffer, buffer->junk->saved, false) || !move_start(buffer, scratch, true))
		give_back_junk(buffer);
}

/* `scratch` has the buffer's first `length` bytes. */
static bool is_junk(uint32_t at, uint32_t length)
{
	if (scratch[at] != junk_byte(at))
		return false;
	for (uint32_t near = at - MIN(at, JUNK_REACH); near <= at + JUNK_REACH && near < length;
	     near++)
		if (near != at && scratch[near] == junk_byte(near))
			return true;
	return length <= JUNK_REACH;
}

/* What the program has written meanwhile stays, as it would on a card, and is not written again. */
void contents_restore(struct watched_buffer *buffer)
{
	if (!buffer->junk)
		return;

	uint32_t length = move_start(buffer, scratch, false) ? junk_length(buffer) : 0;

	valgrind_define(scratch, length);
	for (uint32_t start = 0, end; start < length; start = end + 1) {
		for (end = start; end < length && is_junk(end, length); end++)
			;
		if (end > start)
			move_part(buffer, buffer->junk->saved, start, end, true);
	}
	give_back_junk(buffer);
}

void contents_forget(void)
{
	spare_junk = NULL;
	junks_used = 0;
}
