/* The rights that a lab needs. They hold only for its own namespaces, unless root has made it. */
#pragma once
#include <stdbool.h>

/*
 * Gains them, in a user namespace if need be, with the user's own ids. Every program that is
 * started from now on inherits them, and `with_raw` CAP_NET_RAW too. Returns false after a line on
 * stderr.
 */
bool privilege_gain(bool with_raw);

/* Gains those of a lab's programs. `init` is its first process in /proc. False with errno. */
bool privilege_join(int init);

/* Says why making a namespace has failed with errno, and what to do about it. Returns false. */
bool privilege_refused(void);
