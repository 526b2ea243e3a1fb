/* Builds the agent's state: from the vault if one was inherited, and otherwise afresh. */
#pragma once

/* Returns 0 or an errno. */
int restore_state(void);
