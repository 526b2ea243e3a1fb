/* RC over the subnet link: partitions, a spine that dies, and a manager or an alternate path. */
#pragma once

void subnet_simulate(void);
