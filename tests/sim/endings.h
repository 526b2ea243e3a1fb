/* What a ring keeps of a QP, a region or a process that has ended must not mislead the one that
 * lives on. */
#pragma once

#include "machine.h"

/* The QP index that these use. The model leaves its packets alone. */
#define ENDINGS_QP_INDEX 100

/* Resets a connection with requests and answers still in its rings, and uses it again. */
void endings_reset(struct process *asker, struct process *server);

/* Flushes a large WRITE that the server has yet to take, and reuses its buffer. */
void endings_flush(struct process *asker, struct process *server);

/* Ends a region while repeated READs of it wait, whose first tries have completed or have not. */
void endings_region(struct process *asker, struct process *server);

/* Kills the server just after a receive has completed, and before it could tell anyone. */
void endings_kill(struct process *asker, struct process *server);
