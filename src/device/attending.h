/* Polling on behalf of a program that calls no verb to poll. */
#pragma once
#include <stdbool.h>

#include "device/lane_set.h"

/* As card_poll(), but it never yields the core. Returns whether there was anything to do. */
bool card_attend(lane_set lanes);
