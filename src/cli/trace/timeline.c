/* Follows each QP's events, and then finds the sender of each message that has arrived. */
#include "cli/trace/timeline.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

#include "engine/kinds.h"

/* No queue is deeper, so the positions that are in use have different places. */
#define PLACES 65536

struct builder {
	struct timeline *timeline;
	/* By position: the latest that had it, of whichever QP. */
	struct request *requests[PLACES];
	struct arrival *receives[PLACES];
	struct arrival *pending; /* the QP's last arrival, unless that has its receive */
};

static struct request *find_request(struct builder *builder, uint32_t position)
{
	struct request *request = builder->requests[position % PLACES];

	return request && request->track == builder->timeline->track_count - 1 &&
			       request->position == position
		       ? request
		       : NULL;
}

static void take_post(struct builder *builder, const struct stamped_event *stamped)
{
	struct timeline *timeline = builder->timeline;
	const struct trace_event *event = &stamped->event;
	struct request *request = &timeline->requests[timeline->request_count++];

	*request = (struct request){ .track = timeline->track_count - 1,
				     .position = event->number,
				     .length = event->length,
				     .wr_id = event->value,
				     .op = (uint8_t)event->detail,
				     .flags = (uint8_t)(event->detail >> TRACE_FLAGS_SHIFT),
				     .posted = stamped->time };
	builder->requests[event->number % PLACES] = request;
}

static void take_step(struct request *request, const struct stamped_event *stamped)
{
	if (!request || request->done)
		return;
	if (stamped->kind == TRACE_DEPARTURE) {
		request->left = stamped->time;
		request->name = stamped->event.value;
		request->dest_qp = stamped->event.length;
	} else if (stamped->kind == TRACE_DONE) {
		request->done = stamped->time;
		request->status = (uint8_t)stamped->event.detail;
	} else if (stamped->kind == TRACE_RESEND) {
		request->resends++;
	} else if (!request->refused) {
		request->refused = stamped->time;
	}
}

static struct arrival *add_arrival(struct timeline *timeline, uint64_t name, nanos time)
{
	struct arrival *arrival = &timeline->arrivals[timeline->arrival_count++];

	*arrival =
		(struct arrival){ .track = timeline->track_count - 1, .name = name, .time = time };
	return arrival;
}

static void take_receive(struct builder *builder, const struct stamped_event *stamped)
{
	/* A receive that fails before its message's last packet has had no arrival. */
	bool has_arrival =
		builder->pending && (!stamped->event.detail || stamped[-1].kind == TRACE_ARRIVAL);
	struct arrival *arrival =
		has_arrival ? builder->pending : add_arrival(builder->timeline, 0, stamped->time);

	arrival->done = stamped->time;
	arrival->position = stamped->event.number;
	arrival->wr_id = stamped->event.value;
	arrival->length = stamped->event.length;
	arrival->status = (uint8_t)stamped->event.detail;
	builder->receives[arrival->position % PLACES] = arrival;
	builder->pending = NULL;
}

static void take_poll(struct builder *builder, const struct stamped_event *stamped)
{
	uint32_t position = stamped->event.number;
	struct arrival *receive = builder->receives[position % PLACES];
	/* A completion has the position that follows its request. */
	struct request *request = find_request(builder, position - 1);

	if (!stamped->event.detail && request && !request->polled)
		request->polled = stamped->time;
	if (stamped->event.detail && receive &&
	    receive->track == builder->timeline->track_count - 1 && receive->position == position &&
	    !receive->polled)
		receive->polled = stamped->time;
}

/* A packet that was refused comes again, and only its last try counts. */
static void forget_pending(struct builder *builder)
{
	builder->timeline->arrival_count--;
	builder->pending = NULL;
}

static void take_event(struct builder *builder, const struct stamped_event *stamped)
{
	struct timeline *timeline = builder->timeline;
	const struct trace_event *event = &stamped->event;

	switch (stamped->kind) {
	case TRACE_POST:
		take_post(builder, stamped);
		break;
	case TRACE_DONE:
		for (uint32_t i = 0; i < MIN(event->length, PLACES); i++)
			take_step(find_request(builder, event->number + i), stamped);
		break;
	case TRACE_DEPARTURE:
	case TRACE_RESEND:
	case TRACE_REFUSED:
		take_step(find_request(builder, event->number), stamped);
		break;
	case TRACE_ARRIVAL:
		if (builder->pending && builder->pending->name == event->value)
			forget_pending(builder);
		builder->pending = add_arrival(timeline, event->value, stamped->time);
		break;
	case TRACE_NO_RECEIVE:
		if (builder->pending && event->detail)
			forget_pending(builder);
		break;
	case TRACE_RECEIVE:
		take_receive(builder, stamped);
		break;
	case TRACE_POLL:
		take_poll(builder, stamped);
		break;
	case TRACE_STATE:
		timeline->tracks[timeline->track_count - 1].kind = (int)event->length;
		builder->pending = NULL;
		break;
	default:
		break;
	}
}

static bool begins_track(const struct recording *recording, size_t index)
{
	const struct stamped_event *at = &recording->events[index];

	return !index || at->part != at[-1].part || at->event.subject != at[-1].event.subject;
}

static struct track next_track(const struct timeline *timeline, size_t first_event)
{
	return (struct track){ .kind = -1,
			       .first_event = first_event,
			       .first_request = timeline->request_count,
			       .first_arrival = timeline->arrival_count };
}

static void follow_tracks(struct builder *builder)
{
	struct timeline *timeline = builder->timeline;
	const struct recording *recording = timeline->recording;

	for (size_t i = 0; i < recording->event_count; i++) {
		if (begins_track(recording, i)) {
			struct track *track = &timeline->tracks[timeline->track_count++];

			*track = next_track(timeline, i);
			track->part = recording->events[i].part;
			track->qpn = recording->events[i].event.subject;
			builder->pending = NULL;
		}
		take_event(builder, &recording->events[i]);
	}
	timeline->tracks[timeline->track_count] = next_track(timeline, recording->event_count);
}

/* The requests that have left, in an order in which a name can be looked up. */
struct departure {
	uint64_t name; /* without the address, since a multicast also arrives without one */
	struct request *request;
};

static int by_name(const void *one, const void *other)
{
	const struct departure *first = one, *second = other;

	return (first->name > second->name) - (first->name < second->name);
}

static const struct trace_header *header_of(const struct timeline *timeline, uint32_t track)
{
	return &timeline->recording->parts[timeline->tracks[track].part].header;
}

static bool may_have_caused(const struct timeline *timeline, const struct request *request,
			    const struct arrival *arrival)
{
	const struct trace_header *from = header_of(timeline, request->track),
				  *to = header_of(timeline, arrival->track);
	bool same_machine = !memcmp(from->boot_id, to->boot_id, BOOT_ID_SIZE);

	/* Two cores' counters are read a little out of order, and two machines' clocks differ. */
	if (request->posted > arrival->time + (same_machine ? MICROSECOND : SECOND))
		return false;
	if (arrival->name & TRACE_ADDRESS_BITS)
		return request->name == arrival->name;
	return same_machine && from->network == to->network;
}

/* A name comes again when a QP's number or its PSNs do, so the latest request counts. */
static struct request *find_cause(const struct timeline *timeline,
				  const struct departure *departures, size_t count,
				  const struct arrival *arrival)
{
	const struct departure key = { .name = arrival->name & ~TRACE_ADDRESS_BITS };
	const struct departure *at = bsearch(&key, departures, count, sizeof(key), by_name);
	struct request *best = NULL;

	while (at && at > departures && at[-1].name == key.name)
		at--;
	for (; at && at < departures + count && at->name == key.name; at++)
		if (may_have_caused(timeline, at->request, arrival) &&
		    (!best || at->request->posted > best->posted))
			best = at->request;
	return best;
}

/*
 * A sender notes the departure just after the packet has gone, and the peer may have been quicker.
 * A core may also read its counter a little before the load that has brought it the news.
 */
static void join(struct request *request, struct arrival *arrival, int kind)
{
	arrival->request = request;
	arrival->time = MAX(arrival->time, request->posted + MIN_SLICE);
	request->left = MIN(request->left, arrival->time - MIN_SLICE);
	if (request->arrival && request->arrived <= arrival->time)
		return;
	request->arrival = arrival;
	request->arrived = arrival->time;
	if (kind != QP_UD && kind != QP_UC && request->done && request->done <= arrival->time &&
	    arrival->time - request->done < MICROSECOND)
		request->done = arrival->time + 1;
}

static int join_all(struct timeline *timeline)
{
	struct departure *departures = calloc(timeline->request_count + 1, sizeof(*departures));
	size_t count = 0;

	if (!departures)
		return ENOMEM;
	for (struct request *request = timeline->requests;
	     request < timeline->requests + timeline->request_count; request++)
		if (request->left)
			departures[count++] =
				(struct departure){ .name = request->name & ~TRACE_ADDRESS_BITS,
						    .request = request };
	qsort(departures, count, sizeof(*departures), by_name);
	for (struct arrival *arrival = timeline->arrivals;
	     arrival < timeline->arrivals + timeline->arrival_count; arrival++) {
		struct request *request =
			arrival->name ? find_cause(timeline, departures, count, arrival) : NULL;

		if (request)
			join(request, arrival, timeline->tracks[request->track].kind);
	}
	free(departures);
	return 0;
}

int timeline_build(struct timeline *timeline, const struct recording *recording)
{
	size_t tracks = 1, counts[TRACE_KINDS] = { 0 };

	for (size_t i = 0; i < recording->event_count; i++) {
		tracks += begins_track(recording, i);
		counts[recording->events[i].kind]++;
	}
	*timeline = (struct timeline){
		.recording = recording,
		.tracks = calloc(tracks, sizeof(struct track)),
		.requests = calloc(counts[TRACE_POST] + 1, sizeof(struct request)),
		.arrivals = calloc(counts[TRACE_ARRIVAL] + counts[TRACE_RECEIVE] + 1,
				   sizeof(struct arrival)),
	};

	struct builder *builder = calloc(1, sizeof(*builder));
	bool has_memory = builder && timeline->tracks && timeline->requests && timeline->arrivals;

	if (has_memory) {
		builder->timeline = timeline;
		follow_tracks(builder);
	}
	free(builder);
	return has_memory ? join_all(timeline) : ENOMEM;
}

void timeline_free(struct timeline *timeline)
{
	free(timeline->tracks);
	free(timeline->requests);
	free(timeline->arrivals);
}
