/* Closing and replacing descriptors as the program asks, but never ours. Each returns as its system
 * call. */
#pragma once

int close_for_program(int fd);
int close_range_for_program(unsigned int first, unsigned int last, int flags);

/* Call it before a dup2() or dup3(). Returns 0 once `to` may be replaced, or -1 with errno. */
int clear_way_for_dup(int from, int to);
