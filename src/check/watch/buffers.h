/* One buffer's time in the card's hands. The watches' lock is held. */
#pragma once

#include "check/watch/state.h"

/* Starts to watch a buffer whose `request` and `sge` are set, if its key lets the card use it. */
void buffer_begin(struct watched_buffer *buffer);

/* Ends that. Harmless on a buffer that is not watched. */
void buffer_end(struct watched_buffer *buffer);

/* A message has filled this receive's buffer. Reports another receive that has it too. */
void buffer_check_unshared(const struct watched_buffer *buffer);

/* These addresses are about to be sent, so a receive that has them too must not leave junk there.
 */
void buffers_remove_junk(uintptr_t start, uintptr_t end);
