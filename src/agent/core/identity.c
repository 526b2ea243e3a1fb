/* Holds the instance that this agent serves. */
#include "agent/core/identity.h"

struct instance own_instance = { .group = NO_GROUP };
