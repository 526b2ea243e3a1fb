/* libc reuses or unmaps the stack of a thread that has ended, by calls that no hook hears. */
#pragma once

#include "base/base.h"

/* This thread has registered memory there. If that is its stack, the pages are lost at its end. */
void stacks_note_region(uintptr_t start, size_t length);
