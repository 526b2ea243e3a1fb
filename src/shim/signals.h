/* Signal calls that a program makes through syscall(). */
#pragma once

#include "base/base.h"

/* After such a call, puts the guard's handler in front again and notes the new mask. Keeps errno.
 */
void signals_note_call(long number, const long *arguments);
