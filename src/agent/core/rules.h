/* The packet rules of `urnic fault rules`. They lie in the shared state, where the lanes read them.
 */
#pragma once
#include "abi/shared_state.h"
#include "agent/core/client.h"

/* The set for the client with this number, or else the one for all; NULL if there is neither. */
const struct rule_set *rules_for(uint32_t process);

/* The same as a lane's record has it. */
uint32_t rules_place_for(uint32_t process);

/* Serves a MESSAGE_RULES. The processes follow a change at their next rescan. 0 or an errno. */
int rules_serve(struct message_rules *request);
