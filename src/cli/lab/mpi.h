/* What lets a stock mpirun spread over a lab's hosts, and use the device there. */
#pragma once
#include <stdbool.h>

/*
 * Writes a list of the hosts and a stand-in for rsh, puts `urnic` on the path, and sets each MPI
 * variable that the user has not. Returns false after a line on stderr.
 */
bool mpi_prepare(void);

/* Whether NAME=VALUE is a setting of one of those libraries. */
bool mpi_has_variable(const char *assignment);
