/*
 * A lab's cables. Each rail is a bridge in the switch's namespace, with a veth pair to every host.
 * `ip` and `nft` do the work. Each call returns false after a line on stderr.
 */
#pragma once
#include "abi/lab_state.h"

/* In the switch, once every host has its namespace. */
bool network_build_switch(void);

/* In a host, after that. Returns when its links carry traffic. */
bool network_build_host(uint32_t host);

/* The rest run in the switch. */

/*
 * Gives each host's interfaces the carrier that the fabrics say they have. Those that should have
 * it already are set too if `all` is true.
 */
bool network_follow(bool all);

/*
 * Drops all between two sets of hosts, or with `one_way` all from the first to the second. `sides`
 * has 1, 2 or 0 for each host, by its number.
 */
bool network_partition(const uint8_t sides[MAX_LAB_HOSTS + 1], bool one_way);

/* Ends every partition. */
bool network_reunite(void);
