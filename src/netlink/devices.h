/* What `rdma dev`, `rdma link` and `rdma system` ask, and where rdma-core finds device files. */
#pragma once

#include "control/protocol.h"
#include "netlink/request.h"

/* Begins a message about one device, with its index and name. */
void reply_begin_device(struct reply *reply, uint32_t device);

/*
 * Connects to the agent if there is one. Returns 0, ESRCH if none runs, or another errno. Without
 * an agent nothing is open or counted, so a question need not start one.
 */
int agent_join(void);

/* Commands. Each returns 0 or an errno. */
int devices_get(const struct request *request, struct reply *reply);
int devices_dump(const struct request *request, struct reply *reply);
int devices_get_port(const struct request *request, struct reply *reply);
int devices_dump_ports(const struct request *request, struct reply *reply);
int devices_get_file(const struct request *request, struct reply *reply);
int devices_get_system(const struct request *request, struct reply *reply);
