/* What a watched buffer holds: its sum for --check, and the junk of --hostile. */
#pragma once

#include "check/watch/state.h"

/* Remembers what it holds now. */
void contents_sum(struct watched_buffer *buffer);

/* Reports a buffer that no longer holds that. */
void contents_check(struct watched_buffer *buffer);

/* The same for what lies past buffer_body(), if a write up to `end` is about to fill that. */
void contents_check_tail(struct watched_buffer *buffer, uintptr_t end);

/* Fills its start with junk, if --hostile takes that liberty. */
void contents_spoil(struct watched_buffer *buffer);

/* Takes the junk out again, since bytes that no message reaches must stay as they were. */
void contents_restore(struct watched_buffer *buffer);

/* For a forked child: no buffer has junk. */
void contents_forget(void);
