/* What AddressSanitizer, ThreadSanitizer and valgrind are told of the card's work. */
#pragma once

#include "base/base.h"

/* Whether the program runs under any of them. Without the tool, each call below does nothing. */
bool tools_present(void);

/* Whether the program may use all of the range, as far as a tool knows. */
bool tools_allow(uintptr_t address, size_t length);

/* Has the tool report an access that it does not allow, with the memory's history. */
void tools_report(uintptr_t address, size_t length, bool writing);

/* Between these two, valgrind reports nothing of this thread. */
void tools_mute(void);
void tools_unmute(void);

/* To ThreadSanitizer the card is a thread, which uses a buffer as soon as it is posted. */

bool tools_track_threads(void);

/* A thread that stands for one work queue. Beyond some dozens, queues share them. */
void *tools_card_thread(void);

struct card_use {
	void *thread;
	void *const *calls; /* the place of the post, the innermost first, for its report */
	size_t call_count;
	uintptr_t address;
	size_t length;
	bool writing;
	const void *completion; /* any address, by which tools_completed() names the request */
};

void tools_posted(const struct card_use *use);

/* All that this thread does from now on comes after that request, and its queue's earlier ones. */
void tools_completed(const void *completion);
