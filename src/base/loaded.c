/* Walks the loaded files, never beside a fork(), and finds the one that has an address. */
#include "base/loaded.h"

#include <errno.h>
#include <pthread.h>

#include "base/sys.h"

/* Either side may hold a lock that the other needs, such as the allocator's, so neither insists. */
#define TURN_LIMIT SECOND
#define TURN_NAP (20 * MICROSECOND)

/* The threads that walk, and those that fork. Each side counts itself, then reads the other. */
static uint32_t walkers, forkers;
static THREAD_LOCAL uint32_t walk_depth;

static uint32_t count_after_fence(const uint32_t *threads)
{
	full_fence();
	return load_acquire(threads);
}

static void begin_walk(void)
{
	if (walk_depth++)
		return;
	atomic_add(&walkers, 1);
	if (likely(!count_after_fence(&forkers)))
		return;
	for (nanos began = sys_now(); count_after_fence(&forkers) && sys_now() - began < TURN_LIMIT;
	     atomic_add(&walkers, 1)) {
		atomic_add(&walkers, -1);
		sys_sleep(TURN_NAP);
	}
}

static void end_walk(void)
{
	if (!--walk_depth)
		atomic_add(&walkers, -1);
}

static void before_fork(void)
{
	atomic_add(&forkers, 1);
	for (nanos began = sys_now();
	     count_after_fence(&walkers) > !!walk_depth && sys_now() - began < TURN_LIMIT;)
		sys_sleep(TURN_NAP);
}

static void in_parent(void)
{
	atomic_add(&forkers, -1);
}

static void in_child(void)
{
	forkers = 0;
	walkers = !!walk_depth;
}

/* Hooks that are added first run last, so fork() has all our locks before it stops new walks. */
static __attribute__((constructor)) void hook_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

int loaded_walk(int (*visit)(struct dl_phdr_info *object, size_t size, void *argument),
		void *argument)
{
	begin_walk();

	int result = dl_iterate_phdr(visit, argument);

	end_walk();
	return result;
}

struct search {
	uintptr_t address; /* becomes the offset in the file */
	const char *file;
};

bool loaded_holds(const struct dl_phdr_info *object, uintptr_t address)
{
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD &&
		    address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
			return true;
	}
	return false;
}

static int search_object(struct dl_phdr_info *object, size_t size, void *argument)
{
	struct search *search = argument;

	(void)size;
	if (!loaded_holds(object, search->address))
		return 0;
	search->address -= object->dlpi_addr;
	search->file = *object->dlpi_name ? object->dlpi_name : program_invocation_name;
	return 1;
}

/* Not by dladdr(), which waits for a library's constructor, and that may be waiting for us. */
const char *loaded_file_at(uintptr_t *address)
{
	struct search search = { .address = *address, .file = "?" };

	loaded_walk(search_object, &search);
	*address = search.address;
	return search.file;
}
