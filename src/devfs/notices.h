/* The thread that turns what the agent says into the ids' events. */
#pragma once

/* Arranges for fork. Call it before ids_lock(). */
void notices_prepare(void);

/* Starts it, and the session, unless it runs. Needs ids_lock(), and may release it meanwhile.
 * Returns 0 or an errno. */
int notices_start(void);
