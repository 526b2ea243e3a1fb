/* A process that keeps another waiting may only be waiting itself. */
#pragma once
#include "cli/why/verdict.h"

/* Adds the cycles, gives each root its longest chain, and sorts the reasons with the roots first.
 */
void chains_follow(struct verdict *verdict);
