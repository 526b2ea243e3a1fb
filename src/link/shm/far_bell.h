/* Our own descriptor for the pipe of another lane's completion channel. */
#pragma once

#include "base/alarm.h"

/* It may start zeroed. */
struct far_bell {
	int fd;		/* -1 if the pipe cannot be reached */
	uint32_t inode; /* 0 until there has been a try */
};

/* How many of its descriptors this process may spend on them. */
uint32_t far_bell_allowance(void);

/* Opens the alarm's pipe, unless that is open. Returns whether it is. These three keep errno. */
bool far_bell_reach(struct far_bell *bell, const struct shared_alarm *alarm);
/* Never waits. */
bool far_bell_ring(const struct far_bell *bell, struct alarm_ring ring);
void far_bell_close(struct far_bell *bell);
