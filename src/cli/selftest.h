/* A short transfer through the installed library, for `urnic doctor`. */
#pragma once

/*
 * `library` is liburnic.so's handle. Returns NULL and sets the rate, or returns the step that
 * failed, with errno.
 */
const char *selftest_transfer(void *library, double *gbps);
