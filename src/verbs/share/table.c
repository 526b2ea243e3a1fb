/* Makes and maps a context's table, and gives out its slots. */
#include "verbs/share/table.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "abi/protocol.h"
#include "abi/shared_state.h"
#include "base/log.h"

#define MAGIC (0x7368617265000000 ^ PROTOCOL_VERSION)
#define CHANGING 1
/* No record has such a handle. */
#define UNLISTED 0x80000000U
#define MAX_USES ((UNLISTED >> SHARE_SLOT_BITS) - 1)
/* A reader that takes longer has died, or is stopped. */
#define READER_PATIENCE SECOND
#define READER_NAP (20 * MICROSECOND)
#define MIN_SEARCH 16

static uint64_t secret, cookie;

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

static void draw_secret(void)
{
	secret = sys_random();
}

struct share_owner share_self(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pid_t pid = getpid();

	pthread_once(&once, draw_secret);
	store_relaxed(&cookie, secret + (uint64_t)pid);
	return (struct share_owner){ secret + (uint64_t)pid, (uintptr_t)&cookie, pid };
}

static bool replace(uint32_t *word, uint32_t from, uint32_t to)
{
	return __atomic_compare_exchange_n(word, &from, to, false, __ATOMIC_SEQ_CST,
					   __ATOMIC_RELAXED);
}

/* At most half of the slots that it looks at are taken, so it is quick, and touches few pages. */
static struct share_record *claim(struct share_table *table)
{
	uint32_t range = 2 * atomic_add(&table->live, 1) + MIN_SEARCH;

	for (uint32_t tried = 0; range <= SHARE_SLOTS && tried < SHARE_SLOTS; tried++) {
		uint32_t slot = atomic_add(&table->next, 1) % range, used;

		if (!replace(&table->records[slot].handle, 0, CHANGING))
			continue;
		while ((used = load_relaxed(&table->used)) <= slot &&
		       !replace(&table->used, used, slot + 1))
			;
		return &table->records[slot];
	}
	atomic_add(&table->live, -1);
	return NULL;
}

uint32_t share_add(struct share_table *table, const struct share_facts *facts)
{
	static uint32_t unlisted;
	struct share_record *record = table ? claim(table) : NULL;

	if (!record)
		return UNLISTED | atomic_add(&unlisted, 1);

	uint32_t handle = (record->uses++ % MAX_USES + 1) << SHARE_SLOT_BITS |
			  (uint32_t)(record - table->records);

	record->facts = *facts;
	record->facts.owner = share_self();
	store_release(&record->handle, handle);
	return handle;
}

/* NULL for what cannot be a handle. */
static struct share_record *place_of(struct share_table *table, uint32_t handle)
{
	return table && handle >= SHARE_SLOTS && handle < UNLISTED
		       ? &table->records[handle % SHARE_SLOTS]
		       : NULL;
}

static struct share_record *withdraw(struct share_table *table, uint32_t handle)
{
	struct share_record *record = place_of(table, handle);

	if (!record || !replace(&record->handle, handle, CHANGING))
		return NULL;
	for (nanos waited = 0; __atomic_load_n(&record->readers, __ATOMIC_SEQ_CST);
	     waited += READER_NAP) {
		if (waited >= READER_PATIENCE)
			store_fenced(&record->readers, 0);
		sys_sleep(READER_NAP);
	}
	return record;
}

void share_change(struct share_table *table, uint32_t handle, const struct share_facts *facts)
{
	struct share_record *record = withdraw(table, handle);

	if (!record)
		return;
	record->facts = *facts;
	record->facts.owner = share_self();
	store_release(&record->handle, handle);
}

bool share_remove(struct share_table *table, uint32_t handle)
{
	struct share_record *record = withdraw(table, handle);

	if (record) {
		store_release(&record->handle, 0);
		atomic_add(&table->live, -1);
	}
	return record;
}

struct share_record *share_pin(struct share_table *table, uint32_t handle)
{
	struct share_record *record = place_of(table, handle);

	if (!record || load_relaxed(&record->handle) != handle)
		return NULL;
	atomic_add(&record->readers, 1);
	if (__atomic_load_n(&record->handle, __ATOMIC_SEQ_CST) == handle)
		return record;
	share_unpin(record);
	return NULL;
}

/* A reader that was stopped for too long has been counted out already. */
void share_unpin(struct share_record *record)
{
	uint32_t readers;

	while ((readers = load_relaxed(&record->readers)) &&
	       !replace(&record->readers, readers, readers - 1))
		;
}

bool share_read(struct share_table *table, uint32_t handle, enum share_kind kind,
		struct share_facts *facts)
{
	struct share_record *record = share_pin(table, handle);

	if (!record)
		return false;
	*facts = record->facts;
	share_unpin(record);
	return facts->kind == kind;
}

bool share_is_own(struct share_table *table, uint32_t handle)
{
	struct share_record *record = share_pin(table, handle);
	bool own = record && record->facts.owner.cookie == share_self().cookie;

	if (record)
		share_unpin(record);
	return own;
}

void *share_map_block(struct share_table *table, int fd, uint32_t handle)
{
	struct share_facts facts;

	if (!share_read(table, handle, SHARE_DM, &facts) || facts.length > MAX_DEVICE_MEMORY)
		return NULL;
	return sys_map_part(fd, block_offset(handle % SHARE_SLOTS), facts.length);
}
