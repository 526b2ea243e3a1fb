/* The multicast groups of a UD QP. */
#pragma once

#include "objects/qp_state.h"

int multicast_attach(struct qp_object *qp, const struct in6_addr *group);
int multicast_detach(struct qp_object *qp, const struct in6_addr *group);

/* For its destruction. Refuses with EBUSY if the program could still detach it. */
int multicast_leave_all(struct qp_object *qp);
