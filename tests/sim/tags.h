/*
 * Tagged messages, eager and by rendezvous, for a program that matches the unexpected ones itself.
 * Few tags are in use, so receive N gets message N only if program and engine keep in step.
 */
#pragma once

void tags_simulate(void);
