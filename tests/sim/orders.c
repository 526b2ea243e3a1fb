#include "orders.h"

#include "copies.h"
#include "engine/completion.h"
#include "kernel.h"
#include "sides.h"

#define MAX_TURNS 250
#define MTU 256
#define SENT 1
#define REUSED 0xff
/* A fetch gives way about this often before it is over. */
#define FETCH_STEPS 16

/* Favours lengths that end just past a packet. */
static uint32_t any_length(void)
{
	uint32_t length = one_in(3) ? between(1, 64) : between(1, LARGE - MTU);

	return one_in(2) ? length / MTU * MTU + between(1, 9) : length;
}

static void take_a_turn(void)
{
	if (one_in(5))
		copies_resume();
	else
		side_run(one_in(2) ? &asker : &server);
}

void orders_of_reads(struct process *asking, struct process *serving)
{
	uint32_t count = between(2, DEPTH), lengths[DEPTH], done = 0;
	uint8_t version = 1, newest = 0;

	sides_begin(asking, serving);
	memset(words.source, version, LARGE);
	for (uint32_t i = 0; i < count; i++) {
		lengths[i] = any_length();
		memset(words.results[i], 0, lengths[i]);
		sides_post_one(WQE_READ, words.results[i], words.source, lengths[i]);
	}
	for (int turns = 0; done < count; turns++) {
		require(turns < 20 * MAX_TURNS, "of %u READs, only %u have completed", count, done);
		take_a_turn();
		if (version < MAX_TURNS)
			memset(words.source, ++version, LARGE);
		done += side_successes(&asker);
	}
	for (uint32_t i = 0; i < count; i++) {
		uint8_t least = UINT8_MAX, most = 0;

		for (uint32_t at = 0; at < lengths[i]; at++) {
			least = MIN(least, words.results[i][at]);
			most = MAX(most, words.results[i][at]);
		}
		require(least && least >= newest,
			"READ %u has overtaken the one before it: it saw version %u after %u", i,
			least, newest);
		newest = most;
	}
	sides_end();
}

void orders_in_a_write(struct process *asking, struct process *serving)
{
	uint32_t length = any_length(), body = length - MIN(length, COPY_TAIL);

	sides_begin(asking, serving);
	memset(words.source, SENT, length);
	memset(words.target, 0, length);
	sides_post_one(WQE_WRITE, words.source, words.target, length);
	for (int turns = 0; !memchr(words.target + body, SENT, length - body); turns++) {
		require(turns < MAX_TURNS, "a WRITE of %u bytes never lands", length);
		take_a_turn();
	}
	require(!memchr(words.target, 0, body), "of %u bytes, some land after the last 8", length);
	memset(words.target, REUSED, body);
	copies_resume();
	require(!memchr(words.target, SENT, body), "of %u bytes, some land a second time", length);
	for (int turns = 0; !side_successes(&asker); turns++) {
		require(turns < MAX_TURNS, "a WRITE of %u bytes never completes", length);
		take_a_turn();
	}
	sides_end();
}

static struct thread *fetcher;

static void drain_server(void *unused)
{
	(void)unused;
	lane_drain(server.process->lane);
}

static void step_fetcher(void)
{
	require(fetcher, "a revocation waits, though no copy is under way");
	if (!thread_step(fetcher))
		fetcher = NULL;
}

/* By an error, whose completion may have to wait; by a reset; or by a deregistration. */
static void take_memory_back(void (*let_copier_run)(void))
{
	struct lane *lane = asker.process->lane;
	uint32_t way = between(0, 2);

	kernel.while_sleeping = let_copier_run;
	if (way == 0) {
		(one_in(2) ? qp_enter_error(&asker.qp)
			   : fail_send(&asker.qp, IBV_WC_RETRY_EXC_ERR));
		for (int turns = 0; !cq_count(&asker.cq); turns++) {
			require(turns < 20 * MAX_TURNS, "a request is never flushed");
			if (turns % 3 == 2 && (fetcher || copies_are_late()))
				let_copier_run();
			side_run(&asker);
		}
	} else if (way == 1) {
		side_reconnect(&asker, 0);
	} else {
		lane_lock(lane);
		lane_revoke(lane, (struct revocation){ .what = REVOKE_REGION,
						       .number = either_key(KEY) });
		lane_unlock(lane);
	}
	kernel.while_sleeping = copies_resume;
}

static void end_under_a_fetch(void)
{
	sides_post_one(WQE_WRITE, words.source, words.target, LARGE);
	copies_allow_late(false);
	fetcher = thread_new(drain_server, NULL);
	for (uint32_t steps = between(1, FETCH_STEPS); steps && fetcher; steps--)
		step_fetcher();
	take_memory_back(step_fetcher);
	memset(words.source, REUSED, LARGE);
	while (fetcher)
		step_fetcher();
	copies_allow_late(true);
	require(!memchr(words.target, REUSED, LARGE), "a buffer was read after it was given back");
}

static void end_under_a_share(void)
{
	sides_post_one(WQE_READ, words.target, words.source, LARGE);
	side_run(&server);
	local_poll(&asker.process->lane->local);
	if (cq_count(&asker.cq))
		return;
	take_memory_back(copies_resume);
	memset(words.target, REUSED, LARGE);
	copies_resume();
	require(!memchr(words.target, SENT, LARGE), "a buffer was written after it was given back");
}

void orders_at_an_end(struct process *asking, struct process *serving)
{
	sides_begin(asking, serving);
	memset(words.source, SENT, LARGE);
	memset(words.target, 0, LARGE);
	(one_in(2) ? end_under_a_fetch : end_under_a_share)();
	sides_end();
	side_run(&server);
	side_run(&asker);
}
