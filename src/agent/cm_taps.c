#include "agent/cm_taps.h"

#include <stdlib.h>

#include "agent/qp1.h"
#include "base/log.h"
#include "link/tap.h"

struct cm_taps {
	uint32_t users;
	struct fault_rules rules;
	struct dice dice;
	struct capture capture;
	struct tap tap;
	struct taps taps;
};

static struct timers timers = { LIST_INIT(timers.fresh), LIST_INIT(timers.running), NEVER };

struct cm_taps *cm_taps_open(const struct fault_rules *rules, int capture_fd)
{
	struct cm_taps *own = calloc(1, sizeof(*own));

	if (!own || !taps_init(&own->taps)) {
		free(own);
		fd_close(capture_fd);
		return null_with(ENOMEM);
	}
	own->users = 1;
	own->rules = *rules;
	capture_init(&own->capture, capture_fd);
	own->taps.rules = &own->rules;
	own->taps.dice = &own->dice;
	own->taps.capture = capture_fd >= 0 ? &own->capture : NULL;
	own->taps.timers = &timers;
	own->taps.counters = device_counters(0);
	tap_init(&own->tap, &own->taps, &qp1_link);
	return own;
}

struct cm_taps *cm_taps_use(struct cm_taps *taps)
{
	if (taps)
		taps->users++;
	return taps;
}

void cm_taps_put(struct cm_taps *taps)
{
	if (!taps || --taps->users)
		return;
	taps_destroy(&taps->taps);
	fd_close(taps->capture.fd);
	free(taps);
}

void cm_taps_send(struct cm_taps *taps, const struct route *route, const struct cm_message *message)
{
	struct link *link = taps ? &taps->tap.link : &qp1_link;
	struct packet packet = qp1_packet(route, NULL);
	struct room room;

	link->reserve(link, &packet, &room);
	if (!room.payload)
		return;
	mad_build(room.payload, message);
	link->commit(link, &packet);
}

void cm_taps_record(struct cm_taps *taps, const struct cm_taps *sender, const struct route *from,
		    const struct cm_message *message)
{
	uint8_t mad[MAD_SIZE];

	if (!taps || !taps->taps.capture ||
	    (sender && sender->taps.capture && sender->capture.id == taps->capture.id))
		return;

	mad_build(mad, message);

	struct packet packet = qp1_packet(from, mad);
	capture_packet(&taps->capture, &packet, CAPTURE_IN, "");
}

nanos cm_taps_run(void)
{
	timers_run(&timers, sys_now());
	return timers.next;
}
