/* The tools' own interfaces. A sanitizer's functions exist only in a program that was built with
 * it. */
#include "check/watch/tools.h"

#include "base/valgrind.h"

#define OPTIONAL(name) __asm__(name) __attribute__((weak))

void *asan_region_is_poisoned(uintptr_t start, size_t size) OPTIONAL("__asan_region_is_poisoned");
void asan_report_error(void *pc, void *frame, void *stack, void *address, int is_write, size_t size)
	OPTIONAL("__asan_report_error");

void *tsan_create_fiber(unsigned int flags) OPTIONAL("__tsan_create_fiber");
void *tsan_current_fiber(void) OPTIONAL("__tsan_get_current_fiber");
void tsan_switch_to_fiber(void *fiber, unsigned int flags) OPTIONAL("__tsan_switch_to_fiber");
void tsan_name_fiber(void *fiber, const char *name) OPTIONAL("__tsan_set_fiber_name");
void tsan_enter(void *caller) OPTIONAL("__tsan_func_entry");
void tsan_leave(void) OPTIONAL("__tsan_func_exit");
void tsan_read(uintptr_t start, size_t size) OPTIONAL("__tsan_read_range");
void tsan_write(uintptr_t start, size_t size) OPTIONAL("__tsan_write_range");
void tsan_acquire(const void *address) OPTIONAL("__tsan_acquire");
void tsan_release(const void *address) OPTIONAL("__tsan_release");

#define TSAN_SWITCH_WITHOUT_ORDER 1
#define MAX_CARD_THREADS 64
/* ThreadSanitizer needs several bytes for each one that it is told of. */
#define MAX_TRACKED_BYTES (4U << 20)

/* Where the library itself is built with a sanitizer, that is to test the usual paths. */
#if defined(URNIC_SANITIZED)
#define HAS(function) false
#else
#define HAS(function) ((function) != NULL)
#endif

bool tools_track_threads(void)
{
	return HAS(tsan_switch_to_fiber);
}

bool tools_present(void)
{
	/* Of valgrind's tools, only memcheck answers this. */
	return HAS(asan_report_error) || tools_track_threads() ||
	       ask_valgrind(MEMCHECK_DEFINE_IF_ADDRESSABLE, 0, 0);
}

void tools_mute(void)
{
	ask_valgrind(VALGRIND_MUTE, 1, 0);
}

void tools_unmute(void)
{
	ask_valgrind(VALGRIND_MUTE, (uintptr_t)-1, 0);
}

bool tools_allow(uintptr_t address, size_t length)
{
	if (HAS(asan_region_is_poisoned))
		return !asan_region_is_poisoned(address, length);
	tools_mute();

	bool allowed = !ask_valgrind(MEMCHECK_REPORT_UNADDRESSABLE, address, length);

	tools_unmute();
	return allowed;
}

void tools_report(uintptr_t address, size_t length, bool writing)
{
	void *frame = __builtin_frame_address(0);

	ask_valgrind(MEMCHECK_REPORT_UNADDRESSABLE, address, length);
	if (HAS(asan_report_error))
		asan_report_error(__builtin_return_address(0), frame, frame,
				  asan_region_is_poisoned(address, length), writing, length);
}

void *tools_card_thread(void)
{
	static void *threads[MAX_CARD_THREADS];
	static uint32_t next;
	void **thread = &threads[next++ % MAX_CARD_THREADS];

	if (tools_track_threads() && !*thread) {
		*thread = tsan_create_fiber(0);
		tsan_name_fiber(*thread, "RDMA card");
	}
	return *thread;
}

void tools_posted(const struct card_use *use)
{
	if (!tools_track_threads())
		return;

	void *own = tsan_current_fiber();

	tsan_switch_to_fiber(use->thread, 0);
	for (size_t i = use->call_count; i--;)
		tsan_enter(use->calls[i]);
	(use->writing ? tsan_write : tsan_read)(use->address, MIN(use->length, MAX_TRACKED_BYTES));
	for (size_t i = 0; i < use->call_count; i++)
		tsan_leave();
	tsan_release(use->completion);
	tsan_switch_to_fiber(own, TSAN_SWITCH_WITHOUT_ORDER);
}

void tools_completed(const void *completion)
{
	if (tools_track_threads())
		tsan_acquire(completion);
}
