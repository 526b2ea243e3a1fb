/* What `rdma resource` asks. */
#pragma once

#include "netlink/request.h"

/* How many objects of each kind one device has, or each device. All return 0 or an errno. */
int resources_get_summary(const struct request *request, struct reply *reply);
int resources_dump_summaries(const struct request *request, struct reply *reply);

/* The request's type says which kind of object. RDMA_NLDEV_CMD_STAT_GET gives regions' numbers. */
int resources_get(const struct request *request, struct reply *reply);
int resources_dump(const struct request *request, struct reply *reply);
