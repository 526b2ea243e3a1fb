/* The list of mirrors, and one round over them. */
#include "mlx5/mirror.h"

#include <endian.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "device/gpu.h"
#include "memory/gpu/bus.h"
#include "mlx5/doorbells.h"

#define CQE_BYTES 64
/* So many records are read for one wait. They lie at the start of the scratch area. */
#define GROUP 512
#define RECORDS_BYTES (GROUP * sizeof(struct record))
#define ENTRIES_BYTES (GPU_SCRATCH_SIZE - RECORDS_BYTES)
/* A nap is this share of the time for which nothing has happened. */
#define NAP_DIVISOR 16
#define SHORTEST_NAP (10 * MICROSECOND)
#define LONGEST_NAP (2 * MILLISECOND)

/* The program's bytes. */
struct original {
	struct far_memory *far; /* NULL if they are the host's */
	char *address;
};

struct mirror {
	struct list node;
	struct mirror_plan plan;
	struct original record, ring;
	bool copies_record;
	bool failed;	/* its memory is gone, and the user has been told */
	bool sets_seen; /* the program's record is to become `seen` */
	uint32_t pushed;
	/* These are in the ring's byte order. */
	struct record seen, shown __attribute__((aligned(sizeof(struct record))));
	char entries[] OWN_LINE;
};

/* It covers the list and all mirrors. The copier holds it for a round. */
static struct mutex mutex = MUTEX_INIT(RANK_GPU);
static struct list mirrors = LIST_INIT(mirrors);
/* Count the requests for a round, and those that a round has begun after. Atomic. */
static uint32_t asked, answered;
static uint32_t visitors; /* the other threads that want the mutex; atomic */

static void visit(void)
{
	atomic_add(&visitors, 1);
	mutex_lock(&mutex);
	atomic_add(&visitors, -1);
}

static const char *begin(struct original of, size_t offset, void *bytes, size_t length,
			 bool writing)
{
	uint64_t at = (uintptr_t)of.address + offset;

	return of.far->ops->verify(of.far, at, length)
		       ?: of.far->ops->begin(of.far, at, bytes, length, writing);
}

/* For copies of which the last has begun with this result. Returns whether all went well. */
static bool await(struct mirror *mirror, struct original of, const char *failure)
{
	bool sound = !of.far->ops->await(of.far) && !failure;

	mirror->failed |= !sound;
	return sound;
}

static void set_record(struct mirror *mirror, uint8_t *scratch)
{
	struct original record = mirror->record;

	memcpy(scratch, &mirror->seen, sizeof(mirror->seen));
	if (record.far)
		await(mirror, record, begin(record, 0, scratch, sizeof(mirror->seen), true));
	else
		guard_copy(record.address, scratch, sizeof(mirror->seen), COPY_PLAIN);
	guard_copy(&mirror->shown, scratch, sizeof(mirror->seen), COPY_PLAIN);
	mirror->sets_seen = false;
}

static bool fetch(struct mirror *mirror, size_t offset, size_t length, uint8_t *scratch)
{
	for (size_t end = offset + length; offset < end; offset += length) {
		length = MIN(end - offset, ENTRIES_BYTES);
		if (!await(mirror, mirror->ring,
			   begin(mirror->ring, offset, scratch, length, false)))
			return false;
		guard_copy(mirror->entries + offset, scratch, length, COPY_PLAIN);
	}
	return true;
}

static bool fetch_window(struct mirror *mirror, const struct mirror_window *window,
			 const struct record *now, uint8_t *scratch)
{
	uint16_t from = (uint16_t)be32toh(mirror->seen.words[window->word]);
	uint32_t count = (uint16_t)(be32toh(now->words[window->word]) - from);

	if (!count || !window->count)
		return true;
	if (window->linked || count >= window->count)
		return fetch(mirror, window->offset, (size_t)window->count * window->stride,
			     scratch);

	uint32_t first = from & (window->count - 1), before_end = MIN(count, window->count - first);

	return fetch(mirror, window->offset + (size_t)first * window->stride,
		     (size_t)before_end * window->stride, scratch) &&
	       fetch(mirror, window->offset, (size_t)(count - before_end) * window->stride,
		     scratch);
}

/* Returns whether the record has changed. */
static bool take_record(struct mirror *mirror, struct record now, uint8_t *scratch)
{
	const struct mirror_plan *plan = &mirror->plan;

	if (!memcmp(&now, &mirror->seen, sizeof(now)))
		return false;
	for (size_t i = 0; mirror->ring.far && !plan->produced && i < ARRAY_SIZE(plan->windows);
	     i++)
		if (!fetch_window(mirror, &plan->windows[i], &now, scratch))
			return false;
	mirror->seen = now;
	full_fence();
	guard_copy(&mirror->shown, &now, sizeof(now), COPY_PLAIN);
	return true;
}

static size_t offset_of_cqe(const struct mirror_window *window, uint32_t position)
{
	return ((size_t)(position & (window->count - 1)) + 1) * window->stride - CQE_BYTES;
}

/* Returns whether there were any. Of those that have been overwritten, none is written. */
static bool push_completions(struct mirror *mirror, uint8_t *scratch)
{
	const struct mirror_window *window = mirror->plan.windows;
	const char *failure = NULL;

	lock_take(mirror->plan.lock, RANK_RINGS);

	uint32_t waiting = MIN(*mirror->plan.produced - mirror->pushed, window->count);
	uint32_t first = *mirror->plan.produced - waiting, count = MIN(waiting, GROUP);

	for (uint32_t i = 0; i < count; i++)
		memcpy(scratch + (size_t)i * CQE_BYTES,
		       mirror->entries + offset_of_cqe(window, first + i), CQE_BYTES);
	lock_release(mirror->plan.lock, RANK_RINGS);
	mirror->pushed = first + count;
	for (uint32_t i = 0; i < count && !failure; i++) {
		size_t offset = offset_of_cqe(window, first + i), body = CQE_BYTES - COPY_TAIL;
		uint8_t *entry = scratch + (size_t)i * CQE_BYTES;

		failure = begin(mirror->ring, offset, entry, body, true)
				  ?: begin(mirror->ring, offset + body, entry + body, COPY_TAIL,
					   true);
	}
	return count && await(mirror, mirror->ring, failure);
}

static bool is_read(const struct mirror *mirror)
{
	return mirror->copies_record && !mirror->failed;
}

/* A wait that fails spoils them all. */
static void read_records(struct mirror **group, uint32_t count, struct record *records)
{
	struct mirror *open = NULL;
	bool sound = true;

	for (uint32_t i = 0; i < count; i++) {
		struct original record = group[i]->record;

		if (!record.far) {
			if (!guard_copy(&records[i], record.address, sizeof(*records), COPY_PLAIN))
				records[i] = group[i]->seen;
			continue;
		}
		if (open && open->record.far->queue != record.far->queue)
			sound &= await(open, open->record, NULL);
		open = group[i];
		open->failed |= begin(record, 0, &records[i], sizeof(*records), false) != NULL;
	}
	if (open)
		sound &= await(open, open->record, NULL);
	for (uint32_t i = 0; i < count && !sound; i++)
		records[i] = group[i]->seen;
}

static bool pull_group(struct mirror **group, uint32_t count, uint8_t *scratch)
{
	struct record *records = (void *)scratch;
	bool news = false;

	read_records(group, count, records);
	for (uint32_t i = 0; i < count; i++)
		news |= is_read(group[i]) &&
			take_record(group[i], records[i], scratch + RECORDS_BYTES);
	if (news)
		doorbells_expect();
	return news;
}

static bool pull_all(uint8_t *scratch)
{
	struct mirror *group[GROUP];
	uint32_t count = 0;
	bool news = false;

	list_for_each(mirror, &mirrors, struct mirror, node) {
		if (is_read(mirror))
			group[count++] = mirror;
		if (count == GROUP) {
			news |= pull_group(group, count, scratch);
			count = 0;
		}
	}
	return pull_group(group, count, scratch) || news;
}

static nanos make_round(uint8_t *scratch, nanos now)
{
	static nanos last_work, next_look;
	uint32_t request = load_acquire(&asked);
	bool worked = request != answered, reads = false;

	/* They would hardly ever get the mutex between two rounds. */
	if (load_acquire(&visitors))
		return sys_now() + SHORTEST_NAP;
	mutex_lock(&mutex);
	list_for_each(mirror, &mirrors, struct mirror, node) {
		if (mirror->sets_seen)
			set_record(mirror, scratch);
		if (mirror->plan.produced && mirror->ring.far && !mirror->failed)
			worked |= push_completions(mirror, scratch);
		reads |= is_read(mirror);
	}
	if (worked || now >= next_look) {
		worked |= pull_all(scratch);
		last_work = worked ? now : last_work;
		next_look = sys_now() +
			    CLAMP((now - last_work) / NAP_DIVISOR, SHORTEST_NAP, LONGEST_NAP);
	}
	mutex_unlock(&mutex);
	store_release(&answered, request);
	if (worked)
		return 0;
	return reads ? next_look : NEVER;
}

static uint32_t ask_for_round(void)
{
	uint32_t request = atomic_add(&asked, 1);

	gpu_stir();
	return request;
}

static void await_round(void)
{
	for (uint32_t request = ask_for_round();
	     gpu_has_copier() && before(load_acquire(&answered), request);)
		sys_sleep(SHORTEST_NAP);
}

/* The queues are the parent's, and the copier may have been in a round. */
static void in_child(void)
{
	mutex = (struct mutex)MUTEX_INIT(RANK_GPU);
}

static void start(void)
{
	pthread_atfork(NULL, NULL, in_child);
	gpu_set_chore(make_round);
}

static struct original original_of(const struct span *span)
{
	return (struct original){ .far = span->region ? span->region->far : NULL,
				  .address = span->address };
}

static size_t size_of(const struct mirror *mirror)
{
	return sizeof(*mirror) + (mirror->ring.far ? mirror->plan.ring_size : 0);
}

int mirror_open(struct mirror **made, const struct mirror_plan *plan)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct mirror model = { .plan = *plan,
				.record = original_of(plan->record),
				.ring = original_of(plan->ring) };

	*made = NULL;
	if (!model.record.far && !model.ring.far)
		return 0;

	struct mirror *mirror = sys_pages(size_of(&model));

	if (!mirror)
		return refuse(ENOMEM, "new ring refused: no memory for a copy of its %zu bytes",
			      plan->ring_size);
	*mirror = model;
	/* A record in the host's memory must not be seen before the entries that it counts. */
	mirror->copies_record = model.record.far || !plan->produced;
	if (mirror->copies_record)
		*plan->record = (struct span){ .address = (char *)&mirror->shown };
	if (mirror->ring.far)
		*plan->ring = (struct span){ .address = mirror->entries };
	pthread_once(&once, start);
	visit();
	list_append(&mirrors, &mirror->node);
	mutex_unlock(&mutex);
	ask_for_round();
	*made = mirror;
	return 0;
}

void mirror_close(struct mirror *mirror)
{
	if (!mirror)
		return;
	visit();
	list_remove(&mirror->node);
	mutex_unlock(&mutex);
	sys_unmap(mirror, size_of(mirror));
}

void mirror_set_record(struct mirror *mirror, struct record record)
{
	if (!mirror_has_record(mirror))
		return;
	visit();
	for (size_t i = 0; i < ARRAY_SIZE(record.words); i++)
		mirror->seen.words[i] = htobe32(record.words[i]);
	mirror->sets_seen = true;
	mutex_unlock(&mutex);
	await_round();
}

void mirror_catch_up(const struct mirror *mirror)
{
	if (mirror)
		await_round();
}

void mirror_note_entry(const struct mirror *mirror)
{
	if (mirror && mirror->ring.far)
		gpu_stir();
}

bool mirror_has_record(const struct mirror *mirror)
{
	return mirror && mirror->copies_record;
}
