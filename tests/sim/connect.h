/* The cm's owner: connects each pair, ends it, and checks what the cm reports. */
#pragma once

#include "hosts.h"

void connect_begin(void);
void connect_receive(struct host *host, const struct packet *packet);

/* Does what is due for this end. */
void connect_act(struct end *end);
nanos connect_next(const struct end *end);

/* Has one or both ends of each pair leave soon. */
void connect_tear_down(void);
