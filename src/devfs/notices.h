/* Turns what the agent says into the ids' events. Call these without ids_lock(). */
#pragma once

/* Each open device file counts as a user. The first returns 0 or an errno. */
int notices_get(void);
void notices_put(void);

/* Makes sure that ids can reach an agent, after a fork or a lost session. Returns 0 or an errno. */
int notices_ensure(void);
