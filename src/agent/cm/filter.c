/* Runs the connection manager's messages through a client's fault rules and capture file. */
#include "agent/cm/filter.h"

#include <stdlib.h>

#include "agent/core/lanes.h"
#include "agent/core/qp1.h"
#include "agent/core/rules.h"
#include "base/log.h"
#include "base/sys.h"
#include "link/filter/filter.h"

struct cm_filter {
	uint32_t users;
	struct fault_rules rules;
	struct dice dice;
	struct capture capture;
	struct filter_stage stage;
	struct filter filter;
};

static struct timers timers = { LIST_INIT(timers.fresh), LIST_INIT(timers.running), NEVER };

struct cm_filter *cm_filter_open(const struct fault_rules *rules, int capture_fd)
{
	struct cm_filter *own = calloc(1, sizeof(*own));

	if (!own) {
		fd_close(capture_fd);
		return null_with(ENOMEM);
	}
	own->users = 1;
	own->rules = *rules;
	capture_init(&own->capture, capture_fd);
	own->filter.rules = &own->rules;
	own->filter.dice = &own->dice;
	own->filter.capture = capture_fd >= 0 ? &own->capture : NULL;
	own->filter.timers = &timers;
	own->filter.counters = device_counters(0);
	stage_init(&own->stage, &own->filter, &qp1_link);
	if (filter_init(&own->filter))
		return own;
	fd_drop(&own->capture.fd);
	free(own);
	return null_with(ENOMEM);
}

struct cm_filter *cm_filter_use(struct cm_filter *filter)
{
	if (filter)
		filter->users++;
	return filter;
}

struct capture *cm_filter_capture(struct cm_filter *filter)
{
	return filter ? filter->filter.capture : NULL;
}

void cm_filter_put(struct cm_filter *filter)
{
	if (!filter || --filter->users)
		return;
	filter_destroy(&filter->filter);
	fd_close(filter->capture.fd);
	free(filter);
}

/* Returns the filter with the rules of `urnic fault rules` in it. It may be one that it has made.
 */
static struct cm_filter *add_rules(struct cm_filter *filter, const struct rule_set *set)
{
	static struct cm_filter *common;
	static struct {
		uint32_t serial;
		struct dice dice;
	} counts[MAX_RULE_SETS];

	if (set && !filter && !common)
		common = cm_filter_open(&(struct fault_rules){ 0 }, -1);
	if (set && !filter)
		filter = common;
	if (filter)
		filter->filter.added_rules = set ? set->rules : (struct fault_rules){ 0 };
	if (!filter || !set)
		return filter;

	size_t place = (size_t)(set - shared->rule_sets);

	if (counts[place].serial != set->serial)
		dice_reset(&counts[place].dice);
	counts[place].serial = set->serial;
	filter->filter.added_dice = &counts[place].dice;
	return filter;
}

void cm_filter_send(struct cm_filter *own, uint32_t process, const struct route *route,
		    const struct cm_message *message)
{
	struct cm_filter *filter = add_rules(own, rules_for(process));
	struct link *link = filter ? &filter->stage.link : &qp1_link;
	struct packet packet = qp1_packet(route, NULL);
	struct tx_buffer buffer;

	link_reserve(link, &packet, &buffer);
	if (!buffer.payload)
		return;
	mad_build(buffer.payload, message);
	link_commit(link, &packet);
}

void cm_filter_record(struct cm_filter *filter, const struct cm_filter *sender,
		      const struct route *from, const struct cm_message *message)
{
	uint8_t mad[MAD_SIZE];

	if (!filter || !filter->filter.capture ||
	    (sender && sender->filter.capture && sender->capture.id == filter->capture.id))
		return;

	mad_build(mad, message);

	struct packet packet = qp1_packet(from, mad);
	capture_packet(&filter->capture, &packet, CAPTURE_IN, "");
}

nanos cm_filter_run(void)
{
	timers_run(&timers, sys_now());
	return timers.next;
}
