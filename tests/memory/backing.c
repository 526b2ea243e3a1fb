/* A region whose bytes are at no address of the program's: here, in a file. */
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "memory/mw.h"

#define KEY 0x100
#define WINDOW_KEY 0x200
#define IOVA 0x70000000
#define FILE_OFFSET 1000
#define RIGHTS                                                                         \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | \
	 IBV_ACCESS_MW_BIND)

static int file;
static unsigned int calls;
static struct key_table keys;
static struct region region, window;
static const struct accessor by = { &keys, &keys };

static enum outcome transfer_in_file(const struct region *of, uint64_t at,
				     const struct transfer *transfer)
{
	ssize_t moved = transfer->writing
				? pwrite(file, transfer->buffer, transfer->length, (off_t)at)
				: pread(file, transfer->buffer, transfer->length, (off_t)at);

	(void)of;
	calls++;
	return moved == (ssize_t)transfer->length ? ACCESS_DONE : ACCESS_FAULT;
}

static enum outcome update_in_file(const struct region *of, uint64_t at, word_update *update,
				   const void *argument, uint64_t *old)
{
	if (transfer_in_file(of, at, &(struct transfer){ (char *)old, sizeof(*old) }))
		return ACCESS_FAULT;

	uint64_t value = update(*old, argument);

	transfer_in_file(of, at, &(struct transfer){ (char *)&value, sizeof(value), true });
	return ACCESS_DONE;
}

static void open_region(void)
{
	static const struct backing file_backing = { transfer_in_file, update_in_file };

	file = file ?: memfd_create("backing", 0);
	assert_int_equal(ftruncate(file, 0) | ftruncate(file, 4096), 0);
	region = (struct region){ KEY, RIGHTS, &keys, IOVA, 100, FILE_OFFSET, &file_backing };
	window = (struct region){ WINDOW_KEY, .pd = &keys, .kind = REGION_WINDOW_1 };
	*key_place(&keys, KEY) = &region;
	*key_place(&keys, WINDOW_KEY) = &window;
	calls = 0;
}

static struct access writing(uint32_t key, uint64_t offset, uint64_t length)
{
	return (struct access){ &by, "WRITE", IBV_ACCESS_REMOTE_WRITE, key, IOVA + offset, length };
}

static void assert_file_has(uint64_t offset, const void *expected, size_t length)
{
	char seen[16];

	assert_int_equal(pread(file, seen, length, (off_t)(FILE_OFFSET + offset)), length);
	assert_memory_equal(seen, expected, length);
}

static uint64_t add_five(uint64_t old, const void *argument)
{
	(void)argument;
	return old + 5;
}

TEST(reads_writes_and_atomics_reach_the_backing)
{
	struct access access = writing(KEY, 16, 8);
	uint64_t word = 37, old = 0;

	open_region();
	assert_null(key_plain_memory(&access));
	assert_true(key_write(&access, &word, COPY_PLAIN));
	assert_true(key_update(&access, add_five, NULL, &old) && old == 37);
	assert_true(key_read(&access, &word, COPY_PLAIN, NULL) && word == 42);
	assert_file_has(16, &word, sizeof(word));
}

TEST(an_access_that_the_key_refuses_never_reaches_it)
{
	struct access refused[] = { writing(KEY, 96, 5), writing(KEY ^ 1, 0, 5),
				    writing(KEY, 0, 5) };

	open_region();
	refused[2].right = IBV_ACCESS_REMOTE_READ;
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_false(key_write(&refused[i], "hello", COPY_PLAIN));
	assert_int_equal(calls, 0);
}

TEST(a_window_has_the_backing_of_its_region)
{
	struct access access = writing(WINDOW_KEY, 50, 5);

	open_region();
	assert_true(mw_bind(&by, &(struct wqe_bind){ WINDOW_KEY, KEY, IBV_ACCESS_REMOTE_WRITE,
						     .iova = IOVA + 40, .length = 20,
						     .window_type = REGION_WINDOW_1 }));
	assert_true(key_write(&access, "hello", COPY_PLAIN));
	assert_file_has(50, "hello", 5);
}

TEST(a_backing_that_has_lost_its_bytes_fails_the_access)
{
	struct access access = writing(KEY, 0, 8);
	uint64_t word;

	open_region();
	assert_int_equal(ftruncate(file, 0), 0);
	assert_false(key_read(&access, &word, COPY_PLAIN, NULL));
	assert_false(key_update(&access, add_five, NULL, &word));
}
