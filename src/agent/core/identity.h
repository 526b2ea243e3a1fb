/* Which instance this agent serves. */
#pragma once
#include "abi/instance.h"

/* Set before the agent claims its socket's name. */
extern struct instance own_instance;
