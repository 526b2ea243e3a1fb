/* What the hooks on closing and replacing descriptors share with the hook on syscall(). */
#pragma once

/* Each acts and returns as the system call would in a process without our descriptors. */
int close_for_program(int fd);
int close_range_for_program(unsigned int first, unsigned int last, int flags);

/* `next` is the dup2() or dup3() that the program meant to call. */
typedef int dup_function(int from, int to, int flags);
int dup_for_program(dup_function *next, int from, int to, int flags);
