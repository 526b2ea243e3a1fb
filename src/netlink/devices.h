/* What `rdma dev`, `rdma link` and `rdma system` ask, and where rdma-core finds device files. */
#pragma once

#include "abi/protocol.h"
#include "netlink/request.h"

/* Begins a message about one device, with its index and name. */
void reply_begin_device(struct reply *reply, uint32_t device);

/*
 * A port's counters, and whether it is forced down. Without an agent those are all 0, so the
 * question starts none. Returns 0 or an errno.
 */
int devices_read_port(uint32_t device, struct message_port *port);

/* The commands. A "get" describes what the request names, and a "dump" all. 0 or an errno. */
int devices_get(const struct request *request, struct reply *reply);
int devices_dump(const struct request *request, struct reply *reply);
int devices_get_port(const struct request *request, struct reply *reply);
int devices_dump_ports(const struct request *request, struct reply *reply);
/* The numbers and the ABI version of uverbsN, umadN or rdma_cm. */
int devices_get_file(const struct request *request, struct reply *reply);
int devices_get_system(const struct request *request, struct reply *reply);
