/* Other instances on this host, whose programs ours cannot reach. */
#pragma once
#include "abi/instance.h"

/*
 * For a connection to this host that found no listener: says so, once, if another user's agent is
 * the likely cause. With --explain, it also names another instance of this user's.
 */
void strangers_mention(void);
