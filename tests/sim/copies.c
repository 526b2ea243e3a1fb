#include "copies.h"

#include "link/shm/references.h"
#include "network.h"

static struct {
	struct process *processes[MAX_HOSTS];
	uint32_t count;
	uint32_t forbid_rarity, fail_rarity, help_rarity, stop_rarity;
	bool failed;
	struct remote_call *stopped; /* the call of a producer that is stopped before it */
} copies;

void copies_begin(void)
{
	memset(&copies, 0, sizeof(copies));
	copies.forbid_rarity = one_in(4) ? 3 : 0;
	copies.fail_rarity = one_in(3) ? between(2, 30) : 0;
	copies.help_rarity = between(0, 3);
	copies.stop_rarity = between(0, 8);
}

void copies_add(struct process *process)
{
	struct local_link *local = &process->lane->local;

	copies.processes[copies.count++] = process;
	local->caps.min_reference = one_in(6) ? 0 : (uint32_t)any_scale(300, 20000);
	local->caps.max_reference = MAX_MTU * between(2, 16);
	local->min_share = between(1, 4096);
}

bool copies_failed(void)
{
	return copies.failed;
}

/* The process id is negative, so that it is nobody's, and tells the lane. */
void __wrap_remote_open(struct remote_memory *own); // NOLINT: the linker's name
void __wrap_remote_open(struct remote_memory *own)  // NOLINT
{
	*own = (struct remote_memory){ -1 - (int32_t)copies.count, 1 };
}

bool __wrap_remote_probe(const struct remote_memory *peer); // NOLINT
bool __wrap_remote_probe(const struct remote_memory *peer)  // NOLINT
{
	return peer->canary && !one_in(copies.forbid_rarity);
}

static bool copy(void *to, const void *from, const struct remote_call *call, uint32_t length)
{
	size_t done = MIN(call->parts[1].iov_len, length);

	if (one_in(copies.fail_rarity)) {
		done = MIN(done, length / 2);
		copies.failed = true;
	}
	memcpy(to, from, done);
	return done == length;
}

bool __wrap_remote_write(const struct remote_memory *peer, struct remote_call *call, // NOLINT
			 const void *from, uint32_t length);
bool __wrap_remote_write(const struct remote_memory *peer, struct remote_call *call, // NOLINT
			 const void *from, uint32_t length)
{
	(void)peer;
	totals.shares++;
	return copy(call->parts[1].iov_base, from, call, length);
}

/* What the producer does on its own core while the consumer reads. */
static void let_producer_act(const struct remote_memory *producer, struct ring *ring)
{
	const struct peers *peers = &copies.processes[-1 - producer->pid]->lane->local.peers;

	if (ring->share.call.caller == SHARE_OFFERED && !copies.stopped &&
	    one_in(copies.stop_rarity)) {
		ring->share.call.caller = SHARE_CLAIMED;
		copies.stopped = &ring->share.call;
	}
	list_for_each(peer, &peers->active, struct peer, active_node)
		for (int role = 0; role < RING_ROLES; role++)
			if (one_in(copies.help_rarity))
				references_help(peer, role);
}

bool __wrap_remote_read(const struct remote_memory *peer, struct remote_call *call, // NOLINT
			void *to, uint32_t length);
bool __wrap_remote_read(const struct remote_memory *peer, struct remote_call *call, // NOLINT
			void *to, uint32_t length)
{
	let_producer_act(peer, container_of(call, struct ring, fetch));
	return copy(to, call->parts[1].iov_base, call, length);
}

void copies_resume(void)
{
	struct remote_call *call = copies.stopped;

	if (!call)
		return;
	require(call->caller == SHARE_CLAIMED && !call->parts[1].iov_len,
		"a producer that was stopped may still write to the consumer's memory");
	call->caller = SHARE_FAILED;
	copies.stopped = NULL;
}
