/*
 * The memory layer by itself. One process has a region, which its own engine and two importers use,
 * while its program unmaps, moves, protects, changes and deregisters it. Any of them may be stopped
 * or killed. A model knows every byte of the region, and of all memory that must not be touched.
 */
#pragma once

void backings_simulate(void);
