/* A recording's events, put together: each request's steps, and the arrival that it has caused. */
#pragma once
#include "cli/trace/parts.h"

/* The least that a slice lasts, in nanoseconds, so that an arrow's end can lie within it. */
#define MIN_SLICE 2

/* Those of one QP, or with the number 0 of the process itself. */
struct track {
	uint32_t part, qpn;
	int kind; /* enum qp_kind, or -1 if that is among the events that were dropped */
	/* Its own are those from these places on, up to the next track's. */
	size_t first_event, first_request, first_arrival;
};

/* Each time is 0 if the request has not come so far, or if that was not recorded. */
struct request {
	uint32_t track;
	uint32_t position, length, dest_qp;
	uint64_t wr_id, name;
	uint8_t op, flags, status;
	uint32_t resends;
	nanos posted, left, refused, arrived, done, polled;
	const struct arrival *arrival; /* the first, since a multicast has several; or NULL */
};

struct arrival {
	uint32_t track;
	uint64_t name;		       /* 0 for a frame */
	const struct request *request; /* NULL if its sender is not in the trace */
	nanos time;
	/* Of the receive that it has completed. */
	nanos done, polled;
	uint64_t wr_id;
	uint32_t position, length;
	uint8_t status;
};

struct timeline {
	const struct recording *recording;
	struct track *tracks; /* one more follows them, with the ends of the last */
	uint32_t track_count;
	struct request *requests; /* those of a track are in the order of their posts */
	struct arrival *arrivals;
	size_t request_count, arrival_count;
};

/* Returns 0 or an errno. */
int timeline_build(struct timeline *timeline, const struct recording *recording);

/* Also after a failure. */
void timeline_free(struct timeline *timeline);
