/*
 * The real filter in front of the hosts' links, with rules of --fault, ports that go down and the
 * shapes of a lab. The model checks the data as ever. fates.h checks the filter packet by packet.
 */
#pragma once

#include "hosts.h"

/* Returns when the faults will be over, and all that they delayed will have left. */
nanos faults_begin(void);
/* Takes ports down and up, and ends the faults when their time is over. */
void faults_run(void);
/* Whether no filter keeps a packet back. */
bool faults_quiet(void);
void faults_end(void);

/* Makes this process part of a lab, whose first `hosts` have links without a shape. */
void lab_enter(uint32_t hosts);
