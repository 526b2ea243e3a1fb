/*
 * The filter and the shaper alone, between numbered packets and a link that is full at times. A
 * model says how often each packet must leave, whether damaged, when, and after which others.
 */
#pragma once

void fates_simulate(void);
