/* An SRQ with a CQ of its own, on the lane that runs it: an XRC one, or one that matches tags. */
#pragma once

#include "device/lane.h"

/* What such an SRQ has in its lane. */
struct lane_srq {
	struct lane *lane; /* NULL unless it is open */
	struct srq *srq;
	struct event_delay delay; /* for the completions of its operations on tags */
};

/* `srq` has its CQ. An XRC one has its domain too, and gets its number. Both return 0 or an errno.
 */
int srq_join_domain(struct lane_srq *place, struct srq *srq, struct lane *lane);
int srq_join_any_lane(struct lane_srq *place, struct srq *srq, uint32_t device, lane_set preferred);
/* Withdraws its completions too. */
void srq_leave_lane(struct lane_srq *place);

/* Between the first and the last of these, the caller has the SRQ's tags to itself. */
void srq_begin_ops(struct lane_srq *place);
/* Completes an operation. The caller sets only `wc`. */
void srq_complete_op(struct lane_srq *place, struct cqe *cqe);
void srq_end_ops(struct lane_srq *place);
