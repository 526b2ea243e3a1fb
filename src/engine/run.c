/* Checks the key for a whole run, and guards the link's reading of the program's memory. */
#include "engine/run.h"

struct run {
	struct link *link;
	const uint8_t *from;
	uint32_t packets; /* first the most, then how many have left */
};

static void repeat(void *argument)
{
	struct run *run = argument;

	run->packets = run->link->ops->repeat(run->link, run->from, run->packets);
}

/* A refusal or a fault is left for the next single packet to meet and report. */
uint32_t run_send(struct qp *qp, struct access source, uint32_t most)
{
	struct run run = { qp->link,
			   .packets = (uint32_t)MIN(most, source.length >> qp->mtu_shift) };

	source.length = (uint64_t)run.packets << qp->mtu_shift;
	run.from = key_plain_memory(&source);
	if (!run.packets || !run.from || !guard_call(repeat, &run))
		return 0;
	count_by(qp->engine->counters, COUNT_XMIT_PACKETS, run.packets);
	count_by(qp->engine->counters, COUNT_XMIT_BYTES,
		 (uint64_t)run.packets * (BTH_SIZE + qp_mtu(qp)));
	return run.packets;
}
