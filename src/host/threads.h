/* What this process's threads are doing at this moment, as /proc shows it. */
#pragma once
#include "base/base.h"

/* The descriptors from here on count as awaited by nobody. */
#define MAX_AWAITED_FD (1 << 20)

/* Large, so it belongs in sys_pages(). */
struct thread_survey {
	bool program_runs, ours_run; /* one of those threads is running, or is ready to */
	/* The descriptors for whose input a thread of the program sleeps in poll, select or epoll.
	 */
	uint64_t awaited[MAX_AWAITED_FD / 64];
	uint32_t nested_count;
	int nested[256]; /* epoll sets that are awaited, and whose members are yet to be added */
};

/* `survey` is zeroed, and stays so where /proc says nothing. For the control thread. */
void threads_survey(struct thread_survey *survey);

static inline bool threads_await(const struct thread_survey *survey, int fd)
{
	return fd >= 0 && fd < MAX_AWAITED_FD && survey->awaited[fd / 64] >> fd % 64 & 1;
}
