/* Lists a range's allocations, and checks each copy against that list. */
#include "memory/gpu/allocations.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/log.h"
#include "memory/gpu/contexts.h"

/*
 * A card's driver pins whole pages of the GPU. Programs count on that: NCCL and UCX round their
 * ranges outwards, past the ends of the allocation.
 */
#define GPU_PAGE (64 * 1024ULL)
#define ALLOCATION_ALIGNMENT 256

#define FREED "the memory was freed while it was registered"

struct piece {
	uint64_t end;
	uint64_t base; /* where its allocation begins */
	unsigned long long id;
	bool allocated; /* or else it lay between allocations, and takes any that comes */
};

struct gpu_memory {
	struct far_memory far;
	struct list node;
	uint64_t start, end;
	uint32_t key; /* atomic, as is `origin` */
	const char *origin;
	bool reported; /* as freed; atomic */
	size_t count;
	struct piece *pieces;
};

static struct lock lock; /* RANK_BUS; covers the list */
static struct list memories = LIST_INIT(memories);
static size_t memory_count; /* also read without the lock */

#define memory_of(its_far) container_of(its_far, struct gpu_memory, far)

static uint64_t start_of(const struct gpu_memory *memory, const struct piece *piece)
{
	return piece == memory->pieces ? memory->start : piece[-1].end;
}

static const struct piece *piece_at(const struct gpu_memory *memory, uint64_t address)
{
	size_t low = 0, high = memory->count - 1;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (memory->pieces[middle].end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return &memory->pieces[low];
}

/* Returns a CUDA result. */
static int ask_if_freed(const struct gpu_memory *memory, const struct piece *piece, bool *freed)
{
	struct cuda_pointer now;
	int result = piece->allocated ? cuda_describe(start_of(memory, piece), &now) : CUDA_OK;

	*freed = piece->allocated && !result && (!cuda_is_far(&now) || now.id != piece->id);
	return result;
}

/* The answer holds for the rest of the copier's turn. */
static int ask_for_turn(const struct gpu_memory *memory, const struct piece *piece, bool *freed)
{
	*freed = !teardown_await(piece->base, start_of(memory, piece), piece->end);
	return *freed ? CUDA_OK : ask_if_freed(memory, piece, freed);
}

/* A gap lasts as long as an allocation beside it, for whose sake a card would pin its page. */
static int ask_before_copy(const struct gpu_memory *memory, const struct piece *piece, bool *freed)
{
	int result = CUDA_OK;

	if (piece->allocated)
		return ask_for_turn(memory, piece, freed);
	*freed = true;
	if (piece > memory->pieces)
		result = ask_for_turn(memory, piece - 1, freed);
	if (*freed && piece + 1 < memory->pieces + memory->count)
		result = ask_for_turn(memory, piece + 1, freed);
	return result;
}

static void report_freed(struct gpu_memory *memory, const struct piece *piece, const char *when)
{
	if (!atomic_swap(&memory->reported, true))
		finding(FINDING_REGION,
			"memory region %#x, from %s: its %" PRIu64
			" bytes of GPU memory at %#" PRIx64
			" were freed while it was registered, %s",
			load_relaxed(&memory->key), load_acquire(&memory->origin) ?: "a verb",
			piece->end - start_of(memory, piece), start_of(memory, piece), when);
}

/* The completion's status cannot say why, so this is printed unasked, but not as the process ends.
 */
static const char *tell(const struct gpu_memory *memory, const char *cause, int result)
{
	if (result != CUDA_DEINITIALIZED)
		complain("a copy fails in the GPU memory of region %#x, at %#" PRIx64 ": %s",
			 load_relaxed(&memory->key), memory->start, cause);
	return cause;
}

static const char *conclude(const struct gpu_memory *memory, int result)
{
	if (!result)
		return NULL;
	return tell(memory,
		    result == GPU_CONTEXT_GONE ? "its CUDA context was destroyed or reset"
					       : cuda_error(result),
		    result);
}

static const char *verify(struct far_memory *far, uint64_t at, uint64_t length)
{
	struct gpu_memory *memory = memory_of(far);

	for (const struct piece *piece = piece_at(memory, at);; piece++) {
		bool freed;
		int result = ask_before_copy(memory, piece, &freed);

		if (freed) {
			report_freed(memory, piece, "and a request uses them");
			return tell(memory, FREED, CUDA_OK);
		}
		if (result || piece->end >= at + length)
			return conclude(memory, result);
	}
}

/* The driver refuses a copy that leaves its allocation. */
static const char *begin(struct far_memory *far, uint64_t at, void *bytes, uint64_t length,
			 bool writing)
{
	struct gpu_memory *memory = memory_of(far);
	const struct piece *piece = piece_at(memory, at);
	int result = CUDA_OK;

	for (uint64_t done = 0, size; done < length && !result; done += size, piece++) {
		size = MIN(length - done, piece->end - (at + done));
		result = gpu_begin_copy(far->queue, at + done, (char *)bytes + done, size, writing);
	}
	return conclude(memory, result);
}

static const char *await(struct far_memory *far)
{
	return conclude(memory_of(far), gpu_await_copies(far->queue));
}

static const struct far_ops ops = { .verify = verify, .begin = begin, .await = await };

/* The first address from `start` on that is allocated, or else `end`. */
static uint64_t find_allocated(uint64_t start, uint64_t end, struct cuda_pointer *pointer)
{
	for (; start < end; start = align_up(start + 1, ALLOCATION_ALIGNMENT))
		if (cuda_describe(start, pointer) || cuda_is_far(pointer))
			break;
	return start < end && cuda_is_far(pointer) ? start : end;
}

static uint64_t end_of_page(uint64_t address, uint64_t end)
{
	return MIN(end - 1, address | (GPU_PAGE - 1)) + 1;
}

bool gpu_has_range(uint64_t start, uint64_t length, bool mapped)
{
	uint64_t end = mapped ? start + 1 : end_of_page(start, start + length);
	struct cuda_pointer pointer;

	return cuda_is_loaded() && find_allocated(start, end, &pointer) < end;
}

static int add_piece(struct gpu_memory *memory, struct piece piece)
{
	if (!(memory->count & (memory->count - 1))) {
		struct piece *more =
			reallocarray(memory->pieces, MAX(2 * memory->count, 1), sizeof(piece));

		if (!more)
			return ENOMEM;
		memory->pieces = more;
	}
	memory->pieces[memory->count++] = piece;
	return 0;
}

/* A range of the virtual memory API has an allocation for each handle that is mapped there. */
static int list_pieces(struct gpu_memory *memory)
{
	int err = 0;

	for (uint64_t at = memory->start; at < memory->end && !err;) {
		uint64_t page_end = end_of_page(at, memory->end), base = 0;
		struct cuda_pointer pointer;
		uint64_t next = find_allocated(at, page_end, &pointer);
		struct piece piece = { .end = next };
		size_t size = 0;

		if (next == page_end && (at == memory->start || at % GPU_PAGE == 0))
			return refuse(
				EFAULT,
				"registration refused: the range begins in GPU memory, but none is allocated at %#" PRIx64,
				at);
		if (next == at) {
			int result = cuda.address_range(&base, &size, at);

			if (result || base + size <= at)
				return refuse(
					EFAULT,
					"registration refused: CUDA does not say how far the memory at %#" PRIx64
					" goes: %s",
					at, cuda_error(result));
			piece = (struct piece){ .end = MIN(base + size, memory->end),
						.base = base,
						.id = pointer.id,
						.allocated = true };
		}
		err = add_piece(memory, piece);
		at = piece.end;
	}
	return err;
}

static int fill_in(struct gpu_memory *memory, size_t staging_size)
{
	struct gpu_context *context = NULL;
	struct cuda_pointer pointer;
	struct gpu_visit visit;

	if (cuda.lacking) {
		complain("GPU memory needs the driver of CUDA 12 or later, and this one lacks %s",
			 cuda.lacking);
		return EOPNOTSUPP;
	}
	find_allocated(memory->start, end_of_page(memory->start, memory->end), &pointer);

	int result = gpu_enter(&pointer, memory->far.bus->staging, staging_size, &visit, &context);
	int err = result ? EIO : list_pieces(memory);

	gpu_leave(&visit);
	if (result)
		complain("cannot register the GPU memory at %#" PRIx64 ": %s", memory->start,
			 cuda_error(result));
	if (err)
		return err;
	memory->far.queue = context;
	memory->far.needs_flush = context->needs_flush;
	return 0;
}

static void forget(struct gpu_memory *memory)
{
	free(memory->pieces);
	free(memory);
}

struct far_memory *gpu_memory_open(struct bus *bus, size_t staging_size, uint64_t start,
				   uint64_t length)
{
	struct gpu_memory *memory = malloc(sizeof(*memory));

	if (!memory)
		return NULL;
	*memory = (struct gpu_memory){ .far = { .ops = &ops, .bus = bus },
				       .start = start,
				       .end = start + length };

	int err = fill_in(memory, staging_size);

	if (err) {
		forget(memory);
		return null_with(err);
	}
	lock_take(&lock, RANK_BUS);
	list_append(&memories, &memory->node);
	store_release(&memory_count, memory_count + 1);
	lock_release(&lock, RANK_BUS);
	return &memory->far;
}

void gpu_memory_name(struct far_memory *far, uint32_t key, const char *origin)
{
	store_relaxed(&memory_of(far)->key, key);
	store_release(&memory_of(far)->origin, origin);
}

/* What lies wholly within the first or the last page may be there only because of rounding. */
static bool is_neighbour(const struct gpu_memory *memory, const struct piece *piece)
{
	uint64_t page = (uint64_t)getpagesize();

	return piece->end - memory->start < page || memory->end - start_of(memory, piece) < page;
}

static void check_for_frees(struct gpu_memory *memory)
{
	const struct piece *gone = NULL;
	bool any_left = false;

	for (const struct piece *piece = memory->pieces; piece < memory->pieces + memory->count;
	     piece++) {
		bool freed;

		if (ask_if_freed(memory, piece, &freed))
			return;
		any_left |= piece->allocated && !freed;
		if (freed && (!gone || is_neighbour(memory, gone)))
			gone = piece;
	}
	if (gone && !(any_left && is_neighbour(memory, gone)))
		report_freed(memory, gone, "and it is deregistered only now");
}

/* It hears of each free and stops using the region, but deregisters that later. */
static bool is_cached_by_ucx(const struct gpu_memory *memory)
{
	return strstr(load_acquire(&memory->origin) ?: "", "libuct_ib");
}

void gpu_memory_close(struct far_memory *far)
{
	if (checking && !cuda_is_forbidden() && !is_cached_by_ucx(memory_of(far)))
		check_for_frees(memory_of(far));
	lock_take(&lock, RANK_BUS);
	list_remove(&memory_of(far)->node);
	store_release(&memory_count, memory_count - 1);
	lock_release(&lock, RANK_BUS);
	forget(memory_of(far));
}

bool gpu_has_memory(void)
{
	return load_acquire(&memory_count);
}

static bool loses_bytes(const struct gpu_memory *memory, const struct teardown *teardown)
{
	for (const struct piece *piece = memory->pieces; piece < memory->pieces + memory->count;
	     piece++)
		if (piece->allocated &&
		    teardown_covers(teardown, piece->base, start_of(memory, piece), piece->end))
			return true;
	return false;
}

bool gpu_memory_is_registered(const struct teardown *teardown)
{
	bool found = false;

	lock_take(&lock, RANK_BUS);
	list_for_each(memory, &memories, struct gpu_memory, node)
		found = found || loses_bytes(memory, teardown);
	lock_release(&lock, RANK_BUS);
	return found;
}
