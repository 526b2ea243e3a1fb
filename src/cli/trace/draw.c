/* Lays each QP's requests and receives out in rows, and divides each into its phases. */
#include "cli/trace/draw.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/queue_words.h"
#include "cli/trace/marks.h"
#include "engine/kinds.h"

#define NAME_SIZE 256
/* Above every real one. For a process whose pid another has had, as in another container. */
#define FIRST_SPARE_PID 5000000

/* The rows of one kind of slice. */
struct rows {
	char name[NAME_SIZE];
	uint32_t count;
	struct {
		struct row row;
		nanos free_from;
	} * all;
};

struct painter {
	struct chrome chrome;
	const struct timeline *timeline;
	uint32_t pid;
	struct rows rows;
	/* The row of each request, where its arrows start. */
	struct row *request_rows;
};

static const char *kind_name(int kind)
{
	static const char *const names[QP_KINDS] = {
		[QP_RC] = " RC",	   [QP_XRC_SEND] = " XRC",    [QP_XRC_RECV] = " XRC",
		[QP_DC_INITIATOR] = " DC", [QP_DC_RESPONDER] = " DC", [QP_DC_TARGET] = " DC",
		[QP_UC] = " UC",	   [QP_UD] = " UD",	      [QP_RAW] = " raw",
	};

	return kind >= 0 && kind < QP_KINDS && names[kind] ? names[kind] : "";
}

static void begin_rows(struct painter *painter, const struct track *track, const char *what)
{
	struct rows *rows = &painter->rows;

	rows->count = 0;
	if (track->qpn)
		snprintf(rows->name, sizeof(rows->name), "QP %#x%s %s", track->qpn,
			 kind_name(track->kind), what);
	else
		snprintf(rows->name, sizeof(rows->name), "%s", what);
}

/* The first row that is free. Slices come in the order of their starts. */
static struct row take_row(struct painter *painter, nanos from, nanos to)
{
	struct rows *rows = &painter->rows;
	char name[NAME_SIZE + 16];
	uint32_t place = 0;

	while (place < rows->count && rows->all[place].free_from > from)
		place++;
	if (place == rows->count) {
		snprintf(name, sizeof(name), place ? "%s (%u)" : "%s", rows->name, place + 1);
		rows->all[rows->count++].row = chrome_row(&painter->chrome, painter->pid, name);
	}
	rows->all[place].free_from = to + 1;
	return rows->all[place].row;
}

static void name_process(char name[NAME_SIZE], const struct trace_header *header)
{
	char rank[32] = "";

	if (header->whoami.rank != NO_RANK)
		snprintf(rank, sizeof(rank), "rank %d on ", header->whoami.rank);
	snprintf(name, NAME_SIZE, "%s%s: %s", rank, header->whoami.host, header->command);
}

static void add_peer(struct painter *painter, uint32_t track_index)
{
	const struct track *track = &painter->timeline->tracks[track_index];
	char name[NAME_SIZE];

	name_process(name, &painter->timeline->recording->parts[track->part].header);
	chrome_text(&painter->chrome, "peer", "QP %#x of %s", track->qpn, name);
}

static void add_outcome(struct chrome *chrome, uint64_t wr_id, uint32_t length, const char *status)
{
	chrome_text(chrome, "wr_id", "%#" PRIx64, wr_id);
	chrome_number(chrome, "bytes", length);
	chrome_text(chrome, "status", "%s", status);
}

static const char *outcome_name(nanos done, uint8_t status)
{
	if (!done)
		return "unfinished";
	return status ? status_name(status) : "success";
}

static void draw_phase(struct chrome *chrome, struct row row, const char *name, nanos from,
		       nanos to)
{
	if (from >= to)
		return;
	chrome_slice(chrome, row, "phase", name, from, to);
	chrome_close(chrome);
}

/* Each lasts until the next that has a start. A datagram is done before it arrives. */
static void draw_phases(struct chrome *chrome, struct row row, const struct request *request,
			nanos done, nanos end)
{
	const struct {
		const char *name;
		nanos start;
	} phases[] = {
		{ .name = "queued", .start = request->posted },
		{ .name = "on the way", .start = request->left },
		{ .name = "waits for a receive", .start = request->refused },
		{ .name = "answer on the way", .start = request->arrived },
	};
	size_t last = 0;

	for (size_t i = 1; i < ARRAY_SIZE(phases); i++) {
		if (phases[i].start < phases[last].start || phases[i].start >= done)
			continue;
		draw_phase(chrome, row, phases[last].name, phases[last].start, phases[i].start);
		last = i;
	}
	draw_phase(chrome, row, phases[last].name, phases[last].start, done);
	draw_phase(chrome, row, "unpolled", done, end);
}

static const char *operation_name(const struct request *request)
{
	return request_name(&(struct request_facts){ .op = request->op });
}

static void draw_request(struct painter *painter, const struct request *request)
{
	struct chrome *chrome = &painter->chrome;
	nanos earliest = MAX(request->posted, request->left) + MIN_SLICE;
	nanos done =
		MAX(request->done ? request->done : painter->timeline->recording->end + MIN_SLICE,
		    earliest);
	nanos end = MAX(done, request->polled);
	struct row row = take_row(painter, request->posted, end);

	chrome_slice(chrome, row, "request", operation_name(request), request->posted, end);
	add_outcome(chrome, request->wr_id, request->length,
		    outcome_name(request->done, request->status));
	if (request->arrival)
		add_peer(painter, request->arrival->track);
	else if (request->dest_qp)
		chrome_text(chrome, "peer", "QP %#x", request->dest_qp);
	if (request->done && !request->polled)
		chrome_text(chrome, "completion",
			    request->flags & WQE_SIGNALLED || request->status ? "no poll was seen"
									      : "unsignalled");
	if (request->resends)
		chrome_number(chrome, "resends", request->resends);
	chrome_close(chrome);
	draw_phases(chrome, row, request, done, end);
	painter->request_rows[request - painter->timeline->requests] = row;
}

static size_t arrow_id(const struct timeline *timeline, const struct arrival *arrival)
{
	return (size_t)(arrival - timeline->arrivals) + 1;
}

static void draw_arrival(struct painter *painter, const struct arrival *arrival)
{
	struct chrome *chrome = &painter->chrome;
	const struct request *request = arrival->request;
	nanos done = MAX(arrival->done, arrival->time + MIN_SLICE),
	      end = MAX(done, arrival->polled);
	char name[NAME_SIZE] = "receive";

	/* Such as the parts of a long READ. */
	if (!request && !arrival->done)
		return;
	if (!arrival->done)
		snprintf(name, sizeof(name), "incoming %s", operation_name(request));

	struct row row = take_row(painter, arrival->time, end);

	chrome_slice(chrome, row, arrival->done ? "receive" : "incoming", name, arrival->time, end);
	if (arrival->done)
		add_outcome(chrome, arrival->wr_id, arrival->length,
			    outcome_name(arrival->done, arrival->status));
	else
		chrome_number(chrome, "bytes", request->length);
	if (request)
		add_peer(painter, request->track);
	if (arrival->done && !arrival->polled)
		chrome_text(chrome, "completion", "no poll was seen");
	chrome_close(chrome);
	draw_phase(chrome, row, "unpolled", done, end);
	if (request)
		chrome_arrow(chrome, row, arrival->time + 1, arrow_id(painter->timeline, arrival),
			     true);
}

static void draw_registration(struct painter *painter, const struct stamped_event *stamped)
{
	nanos from = stamped->time - MIN(stamped->time, stamped->event.length * MICROSECOND);

	chrome_slice(&painter->chrome, take_row(painter, from, stamped->time), "memory",
		     "slow registration", from, stamped->time);
	chrome_number(&painter->chrome, "bytes", (int64_t)stamped->event.value);
	chrome_close(&painter->chrome);
}

static void draw_track(struct painter *painter, const struct track *track)
{
	const struct timeline *timeline = painter->timeline;
	const struct stamped_event *first = timeline->recording->events + track->first_event;
	const struct stamped_event *end = timeline->recording->events + track[1].first_event;
	bool lacks_receive = false;

	begin_rows(painter, track, "events");
	for (const struct stamped_event *at = first; at < end; at++) {
		/* The sender tries again and again, and only the first time is news. */
		if (is_mark(at) && (at->kind != TRACE_NO_RECEIVE || !lacks_receive))
			draw_mark(&painter->chrome, take_row(painter, NEVER, 0), at);
		if (at->kind == TRACE_NO_RECEIVE || at->kind == TRACE_RECEIVE)
			lacks_receive = at->kind == TRACE_NO_RECEIVE;
	}
	begin_rows(painter, track, "registrations");
	for (const struct stamped_event *at = first; at < end; at++)
		if (at->kind == TRACE_REGISTRATION)
			draw_registration(painter, at);
	begin_rows(painter, track, "sends");
	for (size_t i = track->first_request; i < track[1].first_request; i++)
		draw_request(painter, &timeline->requests[i]);
	begin_rows(painter, track, "receives");
	for (size_t i = track->first_arrival; i < track[1].first_arrival; i++)
		draw_arrival(painter, &timeline->arrivals[i]);
}

static void begin_process(struct painter *painter, uint32_t index)
{
	const struct part *parts = painter->timeline->recording->parts, *part = &parts[index];
	char name[NAME_SIZE];

	painter->pid = (uint32_t)part->header.pid;
	for (uint32_t earlier = 0; earlier < index; earlier++)
		if (parts[earlier].header.pid == part->header.pid)
			painter->pid = FIRST_SPARE_PID + index;
	name_process(name, &part->header);
	chrome_process(&painter->chrome, painter->pid, name);
	if (!part->header.dropped || part->kept_from == NEVER)
		return;
	chrome_mark(&painter->chrome, chrome_row(&painter->chrome, painter->pid, "trace"), "trace",
		    "earlier events were dropped", part->kept_from);
	chrome_number(&painter->chrome, "events", (int64_t)part->header.dropped);
	chrome_close(&painter->chrome);
}

static void draw_all(struct painter *painter)
{
	const struct timeline *timeline = painter->timeline;
	const struct track *track = timeline->tracks;

	for (uint32_t part = 0; part < timeline->recording->part_count; part++) {
		begin_process(painter, part);
		for (; track < timeline->tracks + timeline->track_count && track->part == part;
		     track++)
			draw_track(painter, track);
	}
	for (const struct arrival *arrival = timeline->arrivals;
	     arrival < timeline->arrivals + timeline->arrival_count; arrival++)
		if (arrival->request)
			chrome_arrow(&painter->chrome,
				     painter->request_rows[arrival->request - timeline->requests],
				     arrival->request->left + 1, arrow_id(timeline, arrival),
				     false);
}

int timeline_draw(const struct timeline *timeline, FILE *file)
{
	const struct recording *recording = timeline->recording;
	struct painter painter = { .timeline = timeline };

	/* Each slice has an event, so there cannot be more rows. Only those in use cost memory. */
	painter.rows.all = calloc(recording->event_count + 1, sizeof(*painter.rows.all));
	painter.request_rows = calloc(timeline->request_count + 1, sizeof(*painter.request_rows));

	bool has_memory = painter.rows.all && painter.request_rows;

	if (has_memory) {
		chrome_begin(&painter.chrome, file);
		draw_all(&painter);
		chrome_end(&painter.chrome, recording->dropped, recording->began);
	}
	free(painter.rows.all);
	free(painter.request_rows);
	return has_memory ? 0 : ENOMEM;
}
