#include "copies.h"

#include "kernel.h"
#include "link/shm/references.h"
#include "network.h"

/* A share gives way about this often before it is over. */
#define SHARE_STEPS 9

static struct {
	struct process *processes[MAX_HOSTS];
	uint32_t count;
	uint32_t help_rarity, stop_rarity;
	bool may_be_late;
	struct process *late; /* the producer that is held up in its share */
	struct thread *thread;
} copies;

static void help(void *argument)
{
	struct local_link *local = &((struct process *)argument)->lane->local;

	list_for_each(peer, &local->peers.active, struct peer, active_node)
		for (int role = 0; role < RING_ROLES; role++)
			if (peer->out[role].ring->share.state % SHARE_STATES == SHARE_OFFERED) {
				references_help(local, peer, role);
				return;
			}
}

/* What the producer does on its own core while the consumer reads. */
static void let_producer_act(int32_t pid)
{
	struct process *producer = copies.processes[pid - 1];

	if (copies.late == producer || !one_in(copies.help_rarity))
		return;

	struct thread *thread = thread_new(help, producer);
	bool stops = copies.may_be_late && !copies.late && one_in(copies.stop_rarity);

	for (uint32_t steps = stops ? between(1, SHARE_STEPS) : UINT32_MAX; steps; steps--)
		if (!thread_step(thread))
			return;
	trace("lane %d is held up in its share", pid);
	totals.late_shares++;
	copies.late = producer;
	copies.thread = thread;
}

void copies_begin(void)
{
	memset(&copies, 0, sizeof(copies));
	kernel_begin();
	kernel.forbid_rarity = one_in(4) ? 3 : 0;
	kernel.fail_rarity = one_in(3) ? between(2, 30) : 0;
	kernel.while_reading = let_producer_act;
	kernel.while_sleeping = copies_resume;
	copies.help_rarity = between(0, 3);
	copies.stop_rarity = between(0, 8);
	copies.may_be_late = true;
}

void copies_add(struct process *process)
{
	struct local_link *local = &process->lane->local;

	copies.processes[copies.count++] = process;
	if (local->record->memory.mailbox)
		kernel_add_process(&local->record->memory, (int32_t)copies.count);
	local->caps.min_reference = one_in(6) ? 0 : (uint32_t)any_scale(300, 20000);
	local->caps.max_reference = MAX_MTU * between(2, 16);
	local->min_share = between(1, 4096);
}

bool copies_failed(void)
{
	return kernel.failed;
}

bool copies_hold_up(const struct process *process)
{
	return copies.late == process;
}

bool copies_are_late(void)
{
	return copies.late;
}

void copies_allow_late(bool late)
{
	copies.may_be_late = late;
}

void copies_resume(void)
{
	while (copies.late && thread_step(copies.thread))
		;
	copies.late = NULL;
}

void copies_kill(const struct process *process)
{
	if (copies.late == process) {
		thread_kill(copies.thread);
		copies.late = NULL;
	}
	copies_resume();
	if (process->lane->record->memory.mailbox)
		kernel_end_process(process->lane->record->memory.pid, one_in(2));
}
