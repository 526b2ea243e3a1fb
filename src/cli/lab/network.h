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

/* Plugs or pulls the cables of the hosts from `first` to `last`; `rails` has a bit for each. */
bool network_set_links(uint32_t first, uint32_t last, uint32_t rails, bool up);

/*
 * Drops all between two sets of hosts, or with `one_way` all from the first to the second. `sides`
 * has 1, 2 or 0 for each host, by its number.
 */
bool network_partition(const uint8_t sides[MAX_LAB_HOSTS + 1], bool one_way);

/* Ends every partition, and plugs every cable. */
bool network_heal(void);
