/* Real engines on the hosts of an Ethernet fabric, which keep their links full. */
#pragma once

void incast_simulate(void);
