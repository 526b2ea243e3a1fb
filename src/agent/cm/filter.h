/* A client's --fault and --capture, for the messages that the agent sends and takes in its name. */
#pragma once
#include "agent/core/client.h"

/* Each of the client's connections holds a use, since it may speak after the client has gone. */
struct cm_filter;

/* Takes over `capture_fd`, which may be -1. Returns NULL with errno. */
struct cm_filter *cm_filter_open(const struct fault_rules *rules, int capture_fd);

/* In the rest, NULL stands for a client without a filter. */

/* Count a use, and end one. The filter is freed with the last. */
struct cm_filter *cm_filter_use(struct cm_filter *filter);
void cm_filter_put(struct cm_filter *filter);

/* NULL if it has none. */
struct capture *cm_filter_capture(struct cm_filter *filter);

/* Sends a message on QP1, unless a rule drops or delays it. `process` is the client's number. */
void cm_filter_send(struct cm_filter *own, uint32_t process, const struct route *route,
		    const struct cm_message *message);

/* Captures a message that has arrived. `sender` is the filter of a message from this host. */
void cm_filter_record(struct cm_filter *filter, const struct cm_filter *sender,
		      const struct route *from, const struct cm_message *message);

/* Sends what has been delayed long enough. Returns when it is next due. */
nanos cm_filter_run(void);
