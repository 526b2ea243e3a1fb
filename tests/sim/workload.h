/* The program at each end: when it posts, and when it meddles with its QP. */
#pragma once

#include "hosts.h"

void workload_begin(void);
/* Does what is due for this end. */
void workload_act(struct end *end);
/* Whether all that the end will ever post has completed. */
bool workload_done(const struct end *end);
