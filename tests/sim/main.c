/*
 * The deterministic simulator: real engines and cms under a virtual clock and a hostile network,
 * against a model. In half of the seeds the QPs are on the shared-memory link, in real lanes.
 * Each seed is a storm with work, a calm with more work, and a stormy teardown.
 */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backings.h"
#include "connect.h"
#include "dc.h"
#include "fates.h"
#include "faults.h"
#include "flows.h"
#include "gpus.h"
#include "holds.h"
#include "incast.h"
#include "layouts.h"
#include "model.h"
#include "pauses.h"
#include "subnet.h"
#include "tags.h"
#include "workload.h"
#include "xrc.h"

/* How long all may take once the faults have stopped. */
#define WORK_BOUND (10 * SECOND)
#define TEARDOWN_BOUND (10 * SECOND)
#define MAX_STEPS 2000000
#define STEP_TIME 20

static nanos next_event(void)
{
	nanos next = hosts_next();

	for_each_end(end) {
		next = MIN(next, end->wake_at);
		next = MIN(next, connect_next(end));
		next = MIN(next, holds_next(end));
	}
	return world.now < cluster.settled_at ? MIN(next, cluster.settled_at) : next;
}

static void step(nanos to)
{
	bool settles = world.now < cluster.settled_at && to >= cluster.settled_at;

	world.now = to;
	faults_run();
	hosts_run();
	for_each_end(end) {
		if (settles)
			end_wake(end);
		holds_act(end);
		connect_act(end);
		workload_act(end);
	}
}

static const struct end *first_behind(bool (*is_done)(const struct end *end))
{
	for_each_end(end)
		if (!is_done(end))
			return end;
	return NULL;
}

static void run_until(bool (*is_done)(const struct end *end), nanos deadline, const char *what)
{
	for (uint32_t steps = 0;; steps++) {
		const struct end *behind = first_behind(is_done);

		if (!behind && hosts_quiet() && faults_quiet())
			return;

		nanos next = next_event();

		if (next > deadline || steps == MAX_STEPS) {
			require(behind, "%s is over, but the network never falls silent", what);
			fail("QP %#x: %s makes no progress: phase %d, %u requests posted, %u completed",
			     qp_number(&behind->qp), what, behind->phase, behind->posted,
			     behind->completed);
		}
		step(MAX(next, world.now + STEP_TIME));
	}
}

static bool is_gone(const struct end *end)
{
	return end->released && workload_done(end) && !cq_count(&end->host->cq);
}

static bool is_at_rest(const struct end *end)
{
	return workload_done(end) && !cq_count(&end->host->cq) && !end->hold.until;
}

/* A request's last try may fall before this time, and its timeout after it. */
static void blame_timeouts_until(nanos time)
{
	if (time)
		cluster.settled_at = MAX(cluster.settled_at, time + 2 * cm_duration(MAX_TIMEOUT));
}

static void brew_first_storm(void)
{
	if (one_in(12))
		return;
	cluster.long_storm = one_in(12);
	network_storm(cluster.long_storm ? 60 * SECOND : any_scale(2 * MILLISECOND, SECOND));
	blame_timeouts_until(network_calm_at());
}

static void simulate(uint64_t seed)
{
	/* The short runs leave their queues numbered. */
	memset(&queue_table, 0, offsetof(struct queue_table, queues[256]));
	world_begin(seed);
	network_begin();
	hosts_begin();
	connect_begin();
	workload_begin();

	brew_first_storm();
	blame_timeouts_until(faults_begin());
	blame_timeouts_until(holds_begin());
	run_until(is_at_rest, MAX(world.now, cluster.settled_at) + WORK_BOUND, "the work");
	for_each_end(end)
		model_check_work(end);
	holds_end();

	/* Nothing is left to send, so the model needs no more from the first storm. */
	network_storm(any_scale(MILLISECOND, 500 * MILLISECOND));
	connect_tear_down();
	run_until(is_gone, network_calm_at() + TEARDOWN_BOUND, "the teardown");
	for_each_end(end)
		model_check_end(end);
	faults_end();
	hosts_end();
	xrc_simulate();
	tags_simulate();
	flows_simulate();
	fates_simulate();
	backings_simulate();
	dc_simulate();
	layouts_simulate();
	incast_simulate();
	subnet_simulate();
	gpus_simulate();
	pauses_simulate();
}

static void *simulate_in_thread(void *seed)
{
	simulate(*(const uint64_t *)seed);
	return NULL;
}

/* urnic keeps some state for each thread. A new one makes a seed run the same after any others. */
static void simulate_afresh(uint64_t seed)
{
	pthread_t thread;

	require(!pthread_create(&thread, NULL, simulate_in_thread, &seed) &&
			!pthread_join(thread, NULL),
		"the simulator cannot start a thread");
}

static void print_summary(uint64_t first, uint64_t seeds)
{
	const uint64_t *counted = totals.counters.value;
	const struct {
		const char *name;
		uint64_t value;
	} figures[] = {
		{ "on shared memory", totals.seeds_in_memory },
		{ "with --hostile", totals.hostile_seeds },
		{ "with --fault", totals.filtered_seeds },
		{ "connections", totals.connections },
		{ "requests", totals.requests },
		{ "atomics", totals.atomics },
		{ "XRC requests", totals.xrc_requests },
		{ "DC requests", totals.dc_requests },
		{ "DC recalls", totals.dc_recalls },
		{ "abandoned DC connections", totals.dc_abandoned },
		{ "layouts of keys", totals.layouts },
		{ "tagged messages", totals.tagged_messages },
		{ "removed SRQs", totals.removed_srqs },
		{ "stale handles", totals.stale_handles },
		{ "frames", totals.frames },
		{ "packets through the filter alone", totals.filtered_packets },
		{ "ports down", totals.ports_down },
		{ "holds", totals.holds },
		{ "with packets kept", totals.kept },
		{ "with packets not kept", totals.not_kept },
		{ "requests held by a rule", totals.held_by_rule },
		{ "refused", totals.refused },
		{ "out of retries", totals.exhausted },
		{ "flushed", totals.flushed },
		{ "packets", totals.packets },
		{ "lost", totals.lost },
		{ "corrupted", totals.corrupted },
		{ "repeated", totals.repeated },
		{ "delayed", totals.delayed },
		{ "packets in rings", totals.ring_packets },
		{ "by the fast path", totals.small_packets },
		{ "bytes by reference", counted[COUNT_ONE_COPY_BYTES] },
		{ "shared copies", totals.shares },
		{ "late shares", totals.late_shares },
		{ "pending accesses", totals.pending },
		{ "copies to and from a GPU", totals.far_copies },
		{ "runs in which one fails", totals.failed_copies },
		{ "departures of pages", totals.departures },
		{ "importers' accesses", totals.imported },
		{ "deaths", totals.deaths },
		{ "wake-ups", totals.wakes },
		{ "alarms rung", totals.rings },
		{ "ACKs behind answers", totals.late_acks },
		{ "stops", totals.stops },
		{ "retries", counted[COUNT_ACK_TIMEOUT] + counted[COUNT_EARLY_RETRY] +
				     counted[COUNT_SEQUENCE_NAK] + counted[COUNT_IMPLIED_NAK] },
		{ "RNR NAKs", counted[COUNT_RNR_NAK] },
		{ "marks in a fabric", totals.marks },
		{ "pauses", totals.pauses },
		{ "discards", totals.discards },
		{ "CNPs", counted[COUNT_CNP_HANDLED] },
	};

	printf("sim: %" PRIu64 " seeds from %" PRIu64 " passed", seeds, first);
	for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
		printf("%s %" PRIu64 " %s", i ? "," : ":", figures[i].value, figures[i].name);
	putchar('\n');
}

static bool parse_number(const char *text, uint64_t *number)
{
	char *rest;

	*number = strtoull(text, &rest, 10);
	return *text >= '0' && *text <= '9' && !*rest;
}

int main(int argc, char **argv)
{
	uint64_t first, seeds;

	if (argc != 3 || !parse_number(argv[1], &first) || !parse_number(argv[2], &seeds)) {
		fprintf(stderr, "usage: [SIM_TRACE=1] %s FIRST_SEED COUNT\n", argv[0]);
		return 2;
	}
	asserting = true;
	world_init(argv[0]);
	for (uint64_t i = 0; i < seeds; i++)
		simulate_afresh(first + i);
	print_summary(first, seeds);
	return 0;
}
