/* As in Linux, an id that has resolved its route is told when its peer's MAC address changes. */
#pragma once

/* Starts to follow the kernel's neighbour table, unless that is done already. */
void neighbours_follow(void);
