/* The topology of --topology leaf-spine:LEAVES,SPINES. */
#pragma once

#include "fabric/model.h"

/*
 * Builds it in a zeroed fabric. The hosts fill the leaves in order, as evenly as they can, and each
 * leaf has one cable to each spine. Returns false if a switch would have too many ports.
 */
bool fabric_build_leaf_spine(struct fabric *fabric, uint32_t hosts, uint32_t leaves,
			     uint32_t spines);
