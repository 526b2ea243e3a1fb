/* Two programs that sleep on completion channels, with real alarms and real pipes. */
#pragma once

#include "machine.h"

/* No thread of ours runs unless it is woken, so a lost wake-up cannot hide behind a timer. */
void sleepers_converse(struct process *asking, struct process *serving);
