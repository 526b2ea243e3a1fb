/* The choice between references and the ring, on machines of made-up speeds. */
#include "link/shm/path_choice.h"

#include <string.h>

#include "check.h"

#define MIB (1 << 20)
#define GIB (1024LL * MIB)
/* The sender has this many messages of 1 MiB queued, which go the way that they were sent. */
#define QUEUED 40

static struct path_choice choice;
static bool queue[QUEUED];
static nanos now;

static void begin(void)
{
	choice = (struct path_choice){ 0 };
	memset(queue, 0, sizeof(queue));
	now = SECOND;
}

/* The costs are for one message. The program pauses now and then. Returns the ring's percentage. */
static int64_t stream(int64_t bytes, nanos by_reference, nanos by_ring)
{
	int64_t messages = bytes / MIB, through_ring = 0;

	for (int64_t i = 0; i < messages; i++) {
		bool ring = queue[i % QUEUED];

		now += (ring ? by_ring : by_reference) + (i % 41 ? 0 : SECOND / 2);
		if (path_choice_count(&choice, MIB, !ring))
			path_choice_lap(&choice, now);
		queue[i % QUEUED] = choice.ring;
		through_ring += ring;
	}
	return 100 * through_ring / messages;
}

TEST(the_faster_path_carries_nearly_everything)
{
	begin();
	assert_in_range(stream(20 * GIB, 60000, 120000), 1, 3);
	begin();
	assert_in_range(stream(20 * GIB, 90000, 60000), 96, 99);
}

TEST(references_win_a_tie_and_carry_a_short_run)
{
	begin();
	assert_in_range(stream(20 * GIB, 60000, 59000), 1, 3);
	begin();
	assert_int_equal(stream(100 * MIB, 90000, 10000), 0);
}

TEST(the_choice_follows_a_change)
{
	begin();
	stream(GIB, 90000, 60000);
	assert_true(choice.ring);
	stream(5 * GIB, 60000, 90000);
	assert_false(choice.ring);
}

TEST(short_messages_do_not_speak_for_the_ring)
{
	begin();
	for (int i = 0; i < 100000; i++)
		if (path_choice_count(&choice, 65536, false))
			path_choice_lap(&choice, now += 100);
	assert_in_range(stream(2 * GIB, 60000, 120000), 1, 6);
}
