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
	/* Those that are in such an epoll set, which has reported them and is one-shot. */
	uint64_t muted[MAX_AWAITED_FD / 64];
	uint32_t file_count;
	uint64_t files[4096]; /* what the first of the awaited ones are open on */
	uint32_t nested_count;
	int nested[256]; /* epoll sets that are awaited, and whose members are yet to be added */
};

/* Each of urnic's threads says when it begins and ends, since a program's may have any name. */
void threads_note_own(bool begins);
/* In a forked child. */
void threads_forget_own(void);

/* `survey` is zeroed, and stays so where /proc says nothing. For the control thread. */
void threads_survey(struct thread_survey *survey);

static inline bool threads_await(const struct thread_survey *survey, int fd)
{
	return fd >= 0 && fd < MAX_AWAITED_FD && survey->awaited[fd / 64] >> fd % 64 & 1;
}

static inline bool threads_have_muted(const struct thread_survey *survey, int fd)
{
	return fd >= 0 && fd < MAX_AWAITED_FD && survey->muted[fd / 64] >> fd % 64 & 1;
}

/* As threads_await(), for any duplicate of a pipe, a socket or an eventfd. It asks the kernel. */
bool threads_await_file(const struct thread_survey *survey, int fd);
