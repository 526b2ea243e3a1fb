/* Makes and maps a context's table, and gives out its slots. */
#include "memory/share/table.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "abi/protocol.h"
#include "abi/shared_state.h"
#include "base/log.h"

#define MAGIC (0x7368617265000000 ^ PROTOCOL_VERSION)
/* Stands for the handle of a record that is being filled. */
#define CLAIMED 1
/* No record has such a handle. */
#define UNLISTED 0x80000000U
#define MAX_USES ((UNLISTED >> SHARE_SLOT_BITS) - 1)
#define MIN_SEARCH 16

static uint64_t block_offset(uint32_t slot)
{
	return align_up(sizeof(struct share_table), SHARED_UNIT) +
	       (uint64_t)slot * MAX_DEVICE_MEMORY;
}

static struct share_table *map_table(int fd)
{
	struct share_table *table = sys_map_part(fd, 0, sizeof(*table));

	/* A core dump would fill in its holes. */
	if (table)
		syscall(SYS_madvise, table, sizeof(*table), MADV_DONTDUMP);
	return table;
}

int share_create(struct share_table **table, uint32_t device)
{
	struct rlimit limit;
	/* Passing that limit would kill the program with SIGXFSZ. */
	bool fits = !getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur >= block_offset(SHARE_SLOTS);
	int fd = fits ? sys_sealed_memfd("urnic-context", block_offset(SHARE_SLOTS)) : -1;

	*table = fd < 0 ? NULL : map_table(fd);
	if (!*table) {
		fd_close(fd);
		return sys_open("/dev/null", O_RDWR);
	}
	(*table)->device = device;
	(*table)->magic = MAGIC;
	return fd;
}

struct share_table *share_open(int fd)
{
	struct stat file;

	if (syscall(SYS_fstat, fd, &file))
		return null_with(
			refuse(EBADF, "import_device refused: descriptor %d is not open", fd));

	struct share_table *table =
		(uint64_t)file.st_size == block_offset(SHARE_SLOTS) ? map_table(fd) : NULL;

	if (table && table->magic == MAGIC)
		return table;
	share_close(table);
	return null_with(refuse(
		EINVAL,
		"import_device refused: descriptor %d is no cmd_fd of this version of urnic, or was opened under a `ulimit -f`",
		fd));
}

void share_close(struct share_table *table)
{
	sys_unmap(table, sizeof(*table));
}

static bool replace(uint64_t *word, uint64_t from, uint64_t to)
{
	return __atomic_compare_exchange_n(word, &from, to, false, __ATOMIC_SEQ_CST,
					   __ATOMIC_RELAXED);
}

/* The state after `state`, with this handle. */
static uint64_t next_state(uint64_t state, uint32_t handle, bool changing)
{
	return (uint64_t)handle << 32 | (uint32_t)((state | 1) + 1 + changing);
}

/* At most half of the slots that it looks at are taken, so it is quick, and touches few pages. */
static struct share_record *claim(struct share_table *table)
{
	uint32_t range = 2 * atomic_add(&table->live, 1) + MIN_SEARCH;

	for (uint32_t tried = 0; range < SHARE_SLOTS && tried < SHARE_SLOTS; tried++) {
		uint32_t slot = atomic_add(&table->next, 1) % range + 1;
		struct share_record *record = &table->records[slot];
		uint64_t state = load_relaxed(&record->state);

		if (!state_handle(state) &&
		    replace(&record->state, state, next_state(state, CLAIMED, true))) {
			atomic_raise(&table->used, slot + 1);
			return record;
		}
	}
	atomic_add(&table->live, -1);
	return NULL;
}

static void fill(struct share_record *record, uint32_t handle, struct share_facts facts,
		 uint64_t process)
{
	uint64_t words[ARRAY_SIZE(record->facts)];

	facts.process = process;
	memcpy(words, &facts, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		store_release(&record->facts[i], words[i]);
	store_fenced(&record->state, next_state(load_relaxed(&record->state), handle, false));
}

uint32_t share_unlisted_handle(void)
{
	static uint32_t count;

	return UNLISTED | atomic_add(&count, 1);
}

uint32_t share_add(const struct share *share, const struct share_facts *facts)
{
	struct share_record *record = share->table ? claim(share->table) : NULL;

	if (!record)
		return share_unlisted_handle();

	uint32_t handle = (record->uses++ % MAX_USES + 1) << SHARE_SLOT_BITS |
			  (uint32_t)(record - share->table->records);

	fill(record, handle, *facts, share->keys->process);
	return handle;
}

struct share_record *share_record_of(const struct share *share, uint32_t handle)
{
	return share->table && handle >= SHARE_SLOTS && handle < UNLISTED
		       ? &share->table->records[handle % SHARE_SLOTS]
		       : NULL;
}

/* Gives the record that has `handle` its next state. */
static bool advance(const struct share *share, uint32_t handle, uint32_t new_handle, bool changing)
{
	struct share_record *record = share_record_of(share, handle);

	while (record) {
		uint64_t state = load_acquire(&record->state);

		if (state_handle(state) != handle)
			break;
		if (replace(&record->state, state, next_state(state, new_handle, changing)))
			return true;
	}
	return false;
}

bool share_remove(const struct share *share, uint32_t handle)
{
	bool removed = advance(share, handle, 0, false);

	if (removed)
		atomic_add(&share->table->live, -1);
	return removed;
}

bool share_begin_change(const struct share *share, uint32_t handle)
{
	return advance(share, handle, handle, true);
}

void share_end_change(const struct share *share, uint32_t handle, const struct share_facts *facts)
{
	fill(share_record_of(share, handle), handle, *facts, share->keys->process);
}

uint64_t share_read_record(const struct share_record *record, struct share_facts *facts)
{
	uint64_t words[ARRAY_SIZE(record->facts)], state;

	do {
		state = load_acquire(&record->state);
		for (size_t i = 0; i < ARRAY_SIZE(words); i++)
			words[i] = load_acquire(&record->facts[i]);
	} while (load_acquire(&record->state) != state);
	memcpy(facts, words, sizeof(words));
	return state;
}

/* A change keeps the kind, the owner and the key, and each other word is the old one or the new. */
bool share_read(const struct share *share, uint32_t handle, enum share_kind kind,
		struct share_facts *facts)
{
	const struct share_record *record = share_record_of(share, handle);

	return record && state_handle(share_read_record(record, facts)) == handle &&
	       facts->kind == kind;
}

bool share_is_own(const struct share *share, uint32_t handle)
{
	const struct share_record *record = share_record_of(share, handle);
	struct share_facts facts;

	return record && state_handle(share_read_record(record, &facts)) == handle &&
	       facts.process == share->keys->process;
}

void *share_map_block(const struct share *share, uint32_t handle)
{
	struct share_facts facts;

	if (!share_read(share, handle, SHARE_DM, &facts) || facts.length > MAX_DEVICE_MEMORY)
		return NULL;
	return sys_map_part(*share->fd, block_offset(handle % SHARE_SLOTS), facts.length);
}
