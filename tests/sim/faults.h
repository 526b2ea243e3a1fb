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
/* The same for one with switches, whose hosts fill the leaves in order. */
void lab_enter_fabric(uint32_t hosts, uint32_t leaves, uint32_t spines);
/* Shapes the cable at a node's port. */
void lab_shape(uint32_t node, uint32_t number, struct link_shape shape);
