/* The ledger as a file of fixed records, which grows by chunks. */
#include "agent/core/ledger.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/core/vault.h"
#include "base/sys.h"

#define RECORDS_PER_CHUNK 128
#define CHUNK_SIZE (RECORDS_PER_CHUNK * sizeof(struct record))

struct record {
	uint32_t kind; /* enum record_kind */
	record_id next_free;
	uint64_t data[RECORD_SIZE / sizeof(uint64_t)];
};

/* The file's first chunk. */
struct head {
	struct ledger ledger;
	/* A record is written here first. While `redo_id` is set, its own place may be half
	 * written. */
	record_id redo_id;
	struct record redo;
};

_Static_assert(sizeof(struct head) <= CHUNK_SIZE, "the head is one chunk");

struct ledger *ledger;
static int file = -1;
static struct record **chunks;
static uint32_t chunk_count;
static record_id first_free;

static struct record *record_at(record_id id)
{
	return &chunks[id / RECORDS_PER_CHUNK][id % RECORDS_PER_CHUNK];
}

static void add_free(record_id id)
{
	record_at(id)->next_free = first_free;
	first_free = id;
}

static bool map_chunk(void)
{
	struct record **more = reallocarray(chunks, chunk_count + 1, sizeof(struct record *));

	if (!more)
		return false;
	chunks = more;
	chunks[chunk_count] = sys_map_part(file, chunk_count * CHUNK_SIZE, CHUNK_SIZE);
	if (!chunks[chunk_count])
		return false;
	chunk_count++;
	return true;
}

static void collect_free(uint32_t first_chunk)
{
	for (record_id id = chunk_count * RECORDS_PER_CHUNK;
	     id-- > first_chunk * RECORDS_PER_CHUNK;)
		if (!record_at(id)->kind)
			add_free(id);
}

static void finish_write(struct head *head, size_t size)
{
	struct record *record = record_at(head->redo_id);

	record->kind = head->redo.kind;
	memcpy(record->data, head->redo.data, size);
	store_fenced(&head->redo_id, 0);
}

int ledger_open(void)
{
	file = vault_claim(VAULT_LEDGER);

	bool is_new = file < 0;

	if (is_new)
		file = sys_sealed_memfd("urnic-ledger", CHUNK_SIZE);
	if (file < 0)
		return errno;
	do
		if (!map_chunk())
			return errno;
	while ((off_t)(chunk_count * CHUNK_SIZE) < lseek(file, 0, SEEK_END));

	struct head *head = (struct head *)chunks[0];

	if (head->redo_id)
		finish_write(head, RECORD_SIZE);
	collect_free(1);
	ledger = &head->ledger;
	if (!is_new)
		return 0;
	ledger->lineage = sys_random() | 1;
	ledger->tree_secret = sys_random();
	/* Peers may still be sending to the QP numbers of an agent that has just ended. */
	ledger->last_lane_id = (uint32_t)sys_random();
	return vault_add(VAULT_LEDGER, file);
}

record_id ledger_reserve(void)
{
	if (!first_free && !ftruncate(file, (off_t)((chunk_count + 1) * CHUNK_SIZE)) && map_chunk())
		collect_free(chunk_count - 1);

	record_id id = first_free;

	if (id)
		first_free = record_at(id)->next_free;
	return id;
}

void ledger_write(record_id id, enum record_kind kind, const void *data, size_t size)
{
	struct head *head = container_of(ledger, struct head, ledger);

	head->redo.kind = kind;
	memcpy(head->redo.data, data, size);
	store_fenced(&head->redo_id, id);
	finish_write(head, size);
}

void ledger_erase(record_id *id)
{
	if (!*id)
		return;
	store_fenced(&record_at(*id)->kind, RECORD_NONE);
	add_free(*id);
	*id = 0;
}

void ledger_restore(enum record_kind kind, bool (*restore)(record_id id, const void *data))
{
	for (record_id id = RECORDS_PER_CHUNK; id < chunk_count * RECORDS_PER_CHUNK; id++)
		if (record_at(id)->kind == kind && !restore(id, record_at(id)->data))
			ledger_erase(&(record_id){ id });
}
