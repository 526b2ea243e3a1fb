#include "machine.h"

#include <fcntl.h>

#include "copies.h"
#include "device/rounds.h"
#include "device/wiring.h"
#include "engine/qp.h"
#include "network.h"

#define LATE_SHARE_STEP (200 * MICROSECOND)
#define MAX_WAKE_LATENCY (100 * MICROSECOND)
/* The thread may begin a nap just as the program stops polling, and judge it only after another. */
#define MAX_UNREAD (3 * POLICY_NAP + 5 * MAX_WAKE_LATENCY)

static struct {
	int memory_fd;
	struct shared_state *shared;
	struct process *processes[MAX_HOSTS];
	uint32_t count;
	bool exact;	      /* the rings carry ACKs and MTU-sized packets, as under --capture */
	uint32_t stop_rarity; /* in a storm, a process stops at one step in so many */
} machine;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time); // NOLINT: the linker's name
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)  // NOLINT
{
	(void)clock;
	*time = (struct timespec){ (time_t)(world.now / SECOND), (long)(world.now % SECOND) };
	return 0;
}

int __wrap_sched_getcpu(void); // NOLINT
int __wrap_sched_getcpu(void)  // NOLINT
{
	return (int)between(0, 1);
}

static void end_sleep(struct process *process)
{
	nanos soon = world.now + any_scale(MICROSECOND, MAX_WAKE_LATENCY);

	process->thread_at = MIN(process->thread_at, soon);
}

void __wrap_waker_wake(const struct waker *waker, uint64_t name); // NOLINT
void __wrap_waker_wake(const struct waker *waker, uint64_t name)  // NOLINT
{
	struct process *process = machine.processes[name];

	(void)waker;
	trace("lane %u is woken", (unsigned int)name + 1);
	totals.wakes++;
	process->woken = true;
	if (process->policy.step == THREAD_SLEEP)
		end_sleep(process);
}

void machine_begin(bool exact)
{
	size_t size = pair_offset(MAX_HOSTS, MAX_HOSTS) + PAIR_STRIDE;

	if (!machine.shared) {
		machine.memory_fd = sys_sealed_memfd("sim", size);
		machine.shared = sys_map_part(machine.memory_fd, 0, sizeof(*machine.shared));
		require(machine.shared, "the simulator has no shared memory");
	}
	require(!fallocate(machine.memory_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
			   (off_t)size),
		"the shared memory cannot be emptied");
	copies_begin();
	machine.count = 0;
	machine.exact = one_in(5) || exact;
	machine.stop_rarity = one_in(3) ? 0 : (uint32_t)any_scale(10, 1000);
}

void machine_end(void)
{
	copies_resume();
	for (uint32_t i = 0; i < machine.count; i++) {
		lane_abandon(machine.processes[i]->lane);
		lane_free(machine.processes[i]->lane);
	}
}

void process_start(struct process *process, uint8_t index, struct link_sink *sink)
{
	static const struct settings settings;
	struct shared_lane *record = &machine.shared->lanes[index + 1];

	*process = (struct process){
		.commons = { machine.shared, machine.memory_fd, .waker.name = index },
		.thread_at = world.now,
		.poll_at = NEVER,
	};
	record->generation = 1;
	record->wake_name = index;
	record->filtered = machine.exact;
	process->lane =
		lane_new(&(struct lane_plan){ &process->commons, &settings, .lane_id = index + 1U },
			 &(struct fd_list){ 0 });
	require(process->lane, "the simulator cannot make a lane");
	process->lane->engine.counters = &totals.counters;
	process->lane->local.sink = sink;
	process->table = (struct lane_table){ { process->lane }, 1 };
	machine.processes[machine.count++] = process;
	copies_add(process);
}

void process_kill(struct process *process)
{
	uint32_t lane_id = process->lane->engine.lane_id;

	copies_kill(process);
	process->lane->record->generation++;
	lane_abandon(process->lane);
	for (uint32_t i = 0; i < machine.count; i++)
		shared_lane_call(machine.processes[i]->lane->record, lane_id);
}

void process_join(struct process *process, const struct in6_addr *group)
{
	struct shared_group *entry = &machine.shared->groups[machine.shared->group_count++];

	entry->gid = *group;
	lane_id_set_add(&entry->members, process->lane->engine.lane_id);
}

void process_modify(struct process *process, struct qp *qp, const struct ibv_qp_attr *attr,
		    unsigned int mask, struct route route)
{
	struct lane *lane = process->lane;
	bool used_network = lane_uses_network(lane, qp);

	if (copies_hold_up(process))
		copies_resume();
	if (attr->qp_state == IBV_QPS_RESET || attr->qp_state == IBV_QPS_ERR) {
		lane_lock(lane);
		lane_revoke_qp(lane, qp);
		lane_unlock(lane);
	}
	require(!(mask & IBV_QP_AV) || !lane_choose_link(lane, &route, attr->dest_qp_num),
		"the rings cannot be mapped");
	qp_modify(qp, attr, mask, &route);
	lane_count_network(lane, lane_uses_network(lane, qp) - used_network);
	lane_kick(lane);
}

void process_doorbell(struct process *process, struct qp *qp)
{
	/* The post would wait for the lane's lock. */
	if (copies_hold_up(process))
		copies_resume();
	lane_begin_post(process->lane);
	lane_end_post_send(process->lane, qp, true);
}

void process_choose_habit(struct process *process)
{
	uint32_t habit = between(0, 3);

	process->poll_at = habit < 2 ? world.now : NEVER;
	process->polls_until =
		world.now + (habit == 1 ? any_scale(MICROSECOND, 3 * POLICY_NAP) : 0);
	if (habit == 2 && !copies_hold_up(process))
		lane_hand_over(process->lane);
}

static void step_thread(struct process *process)
{
	bool slept = process->policy.step == THREAD_SLEEP;
	struct thread_action action = rounds_step(&process->policy, &process->table);
	nanos cost = any_scale(100, action.step == THREAD_SPIN ? 30 * MICROSECOND : MICROSECOND);

	process->woken &= !slept && !action.check_events;
	process->thread_at = action.duration == NEVER ? NEVER : world.now + action.duration + cost;
	if (action.step == THREAD_SLEEP && process->woken)
		end_sleep(process);
}

static void poll_a_while(struct process *process)
{
	for (uint64_t polls = any_scale(1, 40); polls; polls--)
		lane_poll(process->lane, &(bool){ false });
	process->poll_at = world.now + any_scale(MICROSECOND, 300 * MICROSECOND);
	if (process->poll_at > process->polls_until)
		process->poll_at = NEVER;
}

/* It looks from the senders' side, since the process may not even have mapped a ring yet. */
bool process_has_unread(const struct process *process)
{
	const struct peers *own = &process->lane->local.peers;

	for (uint32_t i = 0; i < machine.count; i++) {
		const struct peers *theirs = &machine.processes[i]->lane->local.peers;
		const struct peer *sender = theirs->by_lane_id[own->lane_id];
		const struct peer *receiver = own->by_lane_id[theirs->lane_id];

		for (int role = 0; sender && role < RING_ROLES; role++)
			if (sender->out[role].head != (receiver ? receiver->in[role].next : 0))
				return true;
	}
	return false;
}

static uint64_t packets_taken(const struct process *process)
{
	uint64_t taken = 0;

	for (uint32_t lane_id = 1; lane_id <= machine.count; lane_id++) {
		const struct peer *peer = process->lane->local.peers.by_lane_id[lane_id];

		taken += peer ? peer->in[RING_REQUESTS].next + peer->in[RING_RESPONSES].next : 0;
	}
	return taken;
}

/* A retry's timer would hide a lost wake-up, so the time itself is checked. */
static void check_promptness(struct process *process)
{
	uint64_t taken = packets_taken(process);

	if (!process_has_unread(process) || taken != process->packets_seen ||
	    world.now < process->stopped_until || copies_are_late())
		process->unread_since = 0;
	if (!process->unread_since && process_has_unread(process))
		process->unread_since = MAX(world.now, process->stopped_until);
	process->packets_seen = taken;
	require(!process->unread_since || world.now <= process->unread_since + MAX_UNREAD,
		"lane %u has left its packets lying, though it has a core",
		process->lane->engine.lane_id);
}

void process_run(struct process *process)
{
	if (world.now < network_calm_at() && one_in(machine.stop_rarity)) {
		nanos until = world.now + any_scale(10 * MICROSECOND, SECOND);

		process->stopped_until = MAX(process->stopped_until, MIN(until, network_calm_at()));
		totals.stops++;
	}
	check_promptness(process);
	if (one_in(20))
		copies_resume();
	if (world.now < process->stopped_until || copies_hold_up(process))
		return;
	if (process->poll_at <= world.now)
		poll_a_while(process);
	if (process->thread_at <= world.now)
		step_thread(process);
}

nanos process_next(const struct process *process)
{
	nanos next = MIN(process->thread_at, process->poll_at);

	if (copies_hold_up(process))
		return world.now + LATE_SHARE_STEP;
	if (process_has_unread(process))
		next = MIN(next, process->unread_since ? process->unread_since + MAX_UNREAD + 1
						       : world.now);
	return process->unread_since || !process_has_unread(process)
		       ? MAX(next, process->stopped_until)
		       : next;
}
