/* Giving out a lane's alarms (base/alarm.h). */
#pragma once

#include "base/alarm.h"

struct lane;
struct qp;

/* NULL if the lane has none left, or may have none. */
struct alarm *lane_take_alarm(struct lane *lane);
void lane_return_alarm(struct lane *lane, struct alarm *alarm);

/*
 * Tells the QP whom its completions concern. Each of the two is an alarm of this lane's by its
 * number, WAKE_THREAD, or for the second WAKE_NOBODY.
 */
void lane_set_wakes(struct lane *lane, struct qp *qp, uint8_t recv_alarm, uint8_t send_wakes);

/* For this folder: as a lane begins, and as it lets go of the shared state. */
void lane_open_alarms(struct lane *lane);
void lane_close_alarms(struct lane *lane);
