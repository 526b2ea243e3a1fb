/* A client's --fault and --capture, for the messages that the agent sends and takes in its name. */
#pragma once
#include "agent/state.h"

/* Each of the client's connections holds a use, since it may speak after the client has gone. */
struct cm_taps;

/* Takes over `capture_fd`, which may be -1. Returns NULL with errno. */
struct cm_taps *cm_taps_open(const struct fault_rules *rules, int capture_fd);

/* In the rest, NULL stands for a client without taps. */

struct cm_taps *cm_taps_use(struct cm_taps *taps);
void cm_taps_put(struct cm_taps *taps);

void cm_taps_send(struct cm_taps *taps, const struct route *route,
		  const struct cm_message *message);

/* `sender` is that of a message from this host. */
void cm_taps_record(struct cm_taps *taps, const struct cm_taps *sender, const struct route *from,
		    const struct cm_message *message);

/* Sends what has been held back long enough. Returns when it is next due. */
nanos cm_taps_run(void);
