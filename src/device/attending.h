/* Polling on behalf of a program that calls no verb to poll. */
#pragma once
#include <stdbool.h>

#include "device/lane_set.h"

/*
 * Runs these lanes once, with their timers, and never yields the core. Returns whether there was
 * anything to do. The caller begins with card_take_over(), and ends with card_hand_over().
 */
bool card_attend(lane_set lanes);
