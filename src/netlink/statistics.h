/*
 * What `rdma statistic` asks. A port has the counters of hw_counters in sysfs, and a QP has none.
 */
#pragma once

#include "netlink/request.h"

/*
 * The commands: the values for a port or an object, those for all objects, and the counters' names
 * alone. Each returns 0 or an errno.
 */
int statistics_get(const struct request *request, struct reply *reply);
int statistics_dump(const struct request *request, struct reply *reply);
int statistics_get_names(const struct request *request, struct reply *reply);
