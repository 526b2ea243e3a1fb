/* A region never reaches a block that an allocator has put on new pages at its addresses. */
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>

#include "memory/old_pages.h"
#include "verbs/rerun.h"

/* The allocator maps a block of this size by itself, and takes one of the next from a heap. */
#define MAPPED (40 << 20)
#define IN_HEAP (100 << 10)
#define BLOCKS 900
#define TRIMMED "has lost its page at .*: malloc.. has given it back to the kernel"

/* The compiler must not know that these are freed. */
static void (*volatile release)(void *block) = free;
static void *(*volatile resize)(void *block, size_t size) = realloc;

static __attribute__((constructor)) void fix_thresholds(void)
{
	mallopt(M_MMAP_THRESHOLD, 1 << 20);
	mallopt(M_TRIM_THRESHOLD, IN_HEAP);
}

static uint8_t *page_of(const void *address)
{
	return (uint8_t *)((uintptr_t)address & -PAGE);
}

static uint8_t *register_block(uint8_t *block, size_t size)
{
	region = ibv_reg_mr(rig.pd, memset(block, 'o', size), size, ALL_RIGHTS);
	assert_non_null(region);
	return block;
}

static void in_thread(void *(*function)(void *argument), void *argument)
{
	pthread_attr_t attributes;
	pthread_t thread;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	open_pair();
	/* Such a stack looks like one that the program has provided. */
	assert_ok(pthread_attr_init(&attributes) || pthread_attr_setguardsize(&attributes, 0));
	assert_ok(pthread_create(&thread, &attributes, function, argument));
	assert_ok(pthread_join(thread, NULL));
}

TEST(a_region_outlives_free)
{
	open_pair();

	uint8_t *block = register_block(malloc(MAPPED), 4 * PAGE);

	release(block);
	map_at(page_of(block), 4 * PAGE, 'n');
	expect_old_page(block);
	expect_old_page(block + 2 * PAGE);
}

TEST(a_region_follows_its_pages_through_realloc)
{
	open_pair();

	uint8_t *block = register_block(malloc(MAPPED), MAPPED), *end = block + MAPPED - PROBE;

	assert_ptr_equal(resize(block, MAPPED / 2), block);
	map_at(page_of(block + MAPPED / 2) + 2 * PAGE, MAPPED / 2 - PAGE, 'n');
	expect_old_page(end);

	uint8_t *moved = resize(block, 3UL * MAPPED);

	assert_ptr_not_equal(moved, block);
	map_at(page_of(block), PAGE, 'n');
	expect_old_page(block);
	assert_int_equal(moved[0], 'w');
	release(moved);
	assert_int_equal(sent_from((uintptr_t)block), 'w');
}

/* Registration caches rely on that. */
TEST(a_block_that_stays_in_its_heap_keeps_its_pages)
{
	open_pair();

	uint8_t *block = register_block(malloc(500), 500);

	release(block);
	assert_ptr_equal(malloc(500), block);
	write_to(block, region->rkey, 'w');
	assert_int_equal(block[0], 'w');
	free(block);
}

static void outlive_jemallocs_purge(void)
{
	assert_non_null(dlsym(RTLD_DEFAULT, "mallctl"));
	open_pair();

	uint8_t *block = register_block(malloc(MAPPED), 4 * PAGE);

	release(block);
	/* It keeps the mapping, and discards the pages. */
	assert_int_equal(block[PAGE], 0);
	block[PAGE] = 'n';
	expect_old_page(block + PAGE);
}

TEST(a_region_outlives_jemallocs_purge)
{
	if (rerun_with("LD_PRELOAD=$LD_PRELOAD:libjemalloc.so.2 MALLOC_CONF=dirty_decay_ms:0"))
		outlive_jemallocs_purge();
}

/* So it does in a program that has its allocator built in. */
TEST(also_if_that_comes_before_our_hooks)
{
	if (rerun_with("LD_PRELOAD=libjemalloc.so.2:$LD_PRELOAD MALLOC_CONF=dirty_decay_ms:0"))
		outlive_jemallocs_purge();
}

/* Registers a block at the heap's end, frees it, and allocates it again. Returns its middle. */
static uint8_t *renew_last_block(void)
{
	size_t size = 8UL * IN_HEAP;
	/* The registration allocates, and must not do so above the block. */
	void *room = malloc(IN_HEAP / 2), *volatile wall = malloc(IN_HEAP / 2);
	uint8_t *block = malloc(size);

	release(room);
	release(register_block(block, size));
	assert_ptr_equal(memset(resize(NULL, size), 'n', size), block);
	release(wall);
	return block + size / 2;
}

/* The pages are taken before the heap shrinks, so it does not matter how soon it grows again. */
static void *outlive_last_block(void *unused)
{
	expect_old_page(renew_last_block());
	return unused;
}

TEST(a_region_outlives_the_block_at_a_heaps_end)
{
	open_pair();
	outlive_last_block(NULL);
}

TEST(also_in_a_threads_heap)
{
	in_thread(outlive_last_block, NULL);
}

TEST(a_heap_that_may_not_shrink_keeps_its_pages)
{
	mallopt(M_TRIM_THRESHOLD, -1);
	open_pair();

	uint8_t *middle = renew_last_block();

	write_to(middle, region->rkey, 'w');
	assert_int_equal(*middle, 'w');
}

static uintptr_t on_stack;

static void *register_stack(void *unused)
{
	uint8_t *local = alloca(PROBE);

	on_stack = (uintptr_t)register_block(local, PROBE);
	write_to(local, region->rkey, 'w');
	assert_int_equal(local[0], 'w');
	return unused;
}

TEST_PRINTS(a_threads_stack_is_lost_when_it_ends, "URNIC_EXPLAIN=1",
	    "has lost its page at .*: it lay on the stack of a thread that has ended")
{
	in_thread(register_stack, NULL);
	assert_int_equal(try_write(on_stack, region->rkey, 'w'), IBV_WC_REM_ACCESS_ERR);
}

static uint8_t *blocks[BLOCKS];

static void expect_lost(size_t count, size_t registered)
{
	uintptr_t middle = (uintptr_t)blocks[registered] + IN_HEAP / 2;

	for (size_t i = 0; i < count; i++)
		blocks[i] = memset(malloc(IN_HEAP), 'n', IN_HEAP);
	assert_int_equal(try_write(middle, region->rkey, 'w'), IBV_WC_REM_ACCESS_ERR);
	for (size_t i = 0; i < count; i++)
		assert_null(memchr(blocks[i], 'w', IN_HEAP));
}

/* The heap shrinks only at the last free(), which is of another block. */
static void *shrink_heap(void *argument)
{
	size_t count = (size_t)argument;

	/* The registration allocates, and must not do so above the blocks. */
	void *room = malloc(IN_HEAP / 2), *volatile wall = malloc(IN_HEAP / 2);

	for (size_t i = 0; i <= count / 2; i++)
		blocks[i] = malloc(IN_HEAP);
	release(room);
	register_block(blocks[count / 2], IN_HEAP);
	for (size_t i = count / 2 + 1; i < count; i++)
		blocks[i] = malloc(IN_HEAP);
	for (size_t i = 0; i < count; i++)
		release(blocks[i]);
	expect_lost(count, count / 2);
	free(wall);
	return NULL;
}

TEST_PRINTS(pages_that_the_main_heap_gives_back_are_lost, "URNIC_EXPLAIN=1", TRIMMED)
{
	open_pair();
	shrink_heap((void *)20);
}

TEST_PRINTS(so_are_those_of_a_threads_heap, "URNIC_EXPLAIN=1", TRIMMED)
{
	in_thread(shrink_heap, (void *)20);
}

TEST_PRINTS(also_if_a_later_heap_goes_with_them, "URNIC_EXPLAIN=1", TRIMMED)
{
	in_thread(shrink_heap, (void *)BLOCKS);
}

TEST_PRINTS(and_those_that_malloc_trim_discards_but_no_others, "URNIC_EXPLAIN=1", TRIMMED)
{
	open_pair();
	for (size_t i = 0; i < 3; i++)
		blocks[i] = malloc(IN_HEAP);

	uint8_t *untouched = calloc(1, MAPPED);
	struct ibv_mr *live = ibv_reg_mr(rig.pd, untouched, MAPPED, ALL_RIGHTS);

	register_block(blocks[0], IN_HEAP);
	release(blocks[0]);
	assert_true(malloc_trim(0));
	write_to(untouched + MAPPED / 2, live->rkey, 'w');
	assert_int_equal(untouched[MAPPED / 2], 'w');
	expect_lost(1, 0);
}
