/* A process's answers to commands, which go straight to the asker's socket. */
#pragma once

#include "abi/protocol.h"

/* Sends a report that has no facts. */
void report_outcome(int socket, struct report report);

/* These answer a DEVICE_COMMAND_REPORT and a DEVICE_COMMAND_LIST. */
void report_queues(const struct device_command *command, int socket);
void report_objects(const struct device_command *command, int socket);

/* The first of those, for a process whose card has not started. */
void report_events(const struct device_command *command, int socket);
