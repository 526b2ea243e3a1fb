/* Finding the command that a request asks for, and ending its reply as the kernel does. */
#pragma once

#include "netlink/reply.h"

/*
 * Answers the first request in `bytes`. `reply` is zeroed, but for its port; it stays empty if no
 * answer is due. Returns where the next request begins, which is `size` after the last.
 */
size_t commands_answer(const char *bytes, size_t size, struct reply *reply);
