/* Our threads inside the program. */
#pragma once

/* Starts a detached thread that takes none of the program's signals. Returns 0 or an errno. */
int thread_start(const char *name, void *(*function)(void *), void *argument);
