/* What the program's threads do on several lanes at once. None of it takes the card's mutex. */
#pragma once

#include "device/lane.h"

/* Polls these lanes. If they are idle, and `may_help`, also another that no other thread uses. */
void card_poll(lane_set lanes, bool may_help);
/* The program is about to wait for an event from these lanes, so the progress thread takes over. */
void card_hand_over(lane_set lanes);

/* lane_take_over() and lane_catch_up(), on these lanes. */
void card_take_over(lane_set lanes);
bool card_catch_up(lane_set lanes);
/* The program has taken an event from them. */
void card_note_awake(lane_set lanes);
/* How many alarms they have given out. */
uint32_t card_count_alarms(lane_set lanes);

/* Takes all that has arrived, on every lane. */
void card_drain(void);
/* The same on these. */
void card_drain_lanes(lane_set lanes);

/* Calls `visit` for every QP, or for the one with this number, with its queues locked. */
void card_visit_qps(void (*visit)(const struct qp *qp, const void *argument), const void *argument);
void card_visit_qp(uint32_t qpn, void (*visit)(const struct qp *qp, const void *argument),
		   const void *argument);
