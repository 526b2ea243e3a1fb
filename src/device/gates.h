/* A lane's part in --hostile, in held DMA and in GPU memory: the memory and the dice that its
 * engine needs. */
#pragma once

#include "abi/settings.h"
#include "device/lane_state.h"

/* For a new lane. Returns 0 or an errno. */
int lane_open_gates(struct lane *lane, const struct settings *settings);
void lane_close_gates(struct lane *lane);

/* These two take the lock themselves. The first returns 0 or an errno. */
int lane_use_bus(struct lane *lane, struct bus *bus);
/* The bus has moved. */
void lane_resume_gates(struct lane *lane);

/* These take the lock themselves, and return how many QPs they have found. */

uint32_t lane_hold_qp(struct lane *lane, uint32_t qpn);
/* 0 stands for all that are held. */
uint32_t lane_release_qp(struct lane *lane, uint32_t qpn);
