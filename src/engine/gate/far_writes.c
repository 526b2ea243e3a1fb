/* Puts writes on the bus, each with a step, and keeps the host's memory from getting ahead. */
#include "engine/gate/far_writes.h"

#include <string.h>

#include "engine/gate/far_reads.h"
#include "engine/gate/far_steps.h"
#include "engine/gate/hostile.h"
#include "wire/network.h"

#define COPY_STEP 4096

static bool put_off(void)
{
	last_access_pending = true;
	return false;
}

static bool is_closing(const struct qp *qp)
{
	return qp->gate->far.closing || far_of(qp)->closing;
}

/* The packets of one message share a step for as long as the copier has not come for it. */
static struct far_step *step_to_extend(const struct qp *qp, enum far_step_kind kind,
				       uint32_t number)
{
	struct far_step *last = far_last_step(qp);

	if (!last || last->kind != kind || last->stale ||
	    bus_has_taken(far_of(qp)->bus, last->job.ticket))
		return NULL;
	return (kind <= FAR_ATOMIC ? last->msn == qp->resp.msn : last->number == number) ? last
											 : NULL;
}

static struct far_step *new_step(struct qp *qp, enum far_step_kind kind, uint32_t number)
{
	struct far_gate *gate = &qp->gate->far;

	/* All before it have landed, which is no news. */
	if (kind <= FAR_ATOMIC && !gate->requests && !qp->resp.ack_due)
		gate->told_psn = number + 1;
	return far_is_crowded(qp) ? NULL : far_add_step(qp, kind, number);
}

/* A step whose access was refused, or was for the host's memory after all, waits for nothing. */
static bool keep_if_begun(struct qp *qp, struct far_step *step, bool done)
{
	if (!step->job.ticket)
		far_remove_step(qp, step);
	return done;
}

static bool takes(const struct qp *qp, enum liberty liberty, const struct access *access)
{
	if (!hostile_takes(qp, liberty))
		return false;

	const struct far_memory *memory = key_far_memory(access);

	return memory && memory->needs_flush;
}

/* For a WRITE's first packet. One that is as short as a flag passes those that are late. */
static void take_liberties(struct qp *qp, const struct access *access, struct bus_job *job)
{
	bool is_flag = qp->resp.write_length <= COPY_TAIL;
	nanos delay = takes(qp, LIBERTY_GPU_FLUSH, access) && !is_flag
			      ? hostile_delay(qp, LIBERTY_GPU_FLUSH)
			      : 0;

	qp->gate->far.detached = delay;
	if (!delay && takes(qp, LIBERTY_GPU_ORDER, access) && !is_flag)
		delay = hostile_delay(qp, LIBERTY_GPU_ORDER);
	job->due = delay ? qp->engine->now + delay : 0;
	job->passes = is_flag && takes(qp, LIBERTY_GPU_ORDER, access);
}

bool far_write(struct qp *qp, enum far_step_kind kind, const struct access *access,
	       const void *from, enum copy_mode mode)
{
	uint32_t number = kind <= FAR_ATOMIC ? qp->resp.psn
			  : kind == FAR_COPY ? qp->req.next
					     : qp->sq.tail;
	struct bus_job manner = { .detached = true };
	struct transfer transfer = { .buffer = (char *)from,
				     .length = access->length,
				     .writing = true,
				     .mode = mode,
				     .job = &manner };

	if (is_closing(qp))
		return put_off();
	if (kind == FAR_WRITE && !qp->resp.offset)
		take_liberties(qp, access, &manner);
	if (kind == FAR_WRITE && qp->gate->far.detached)
		return key_transfer(*access, transfer);

	struct far_step *step = step_to_extend(qp, kind, number) ?: new_step(qp, kind, number);

	if (!step)
		return put_off();
	step->job.due = manner.due;
	step->job.passes = manner.passes;
	transfer.job = &step->job;
	return keep_if_begun(qp, step, key_transfer(*access, transfer));
}

bool far_update(struct qp *qp, const struct access *access, word_update *update,
		const struct packet *packet)
{
	struct far_step *step = is_closing(qp) ? NULL : new_step(qp, FAR_ATOMIC, qp->resp.psn);

	if (!step)
		return put_off();
	step->atomic.packet = *packet;
	step->atomic.packet.payload = step->atomic.payload;
	if (packet->length)
		memcpy(step->atomic.payload, packet->payload, MIN(packet->length, MASKS_SIZE));
	step->job.update = update;
	step->job.argument = &step->atomic.packet;
	step->job.passes = takes(qp, LIBERTY_GPU_ORDER, access);

	/* Even without a ticket the step stays, since it has the value. */
	bool done = key_begin_update(access, &step->job);

	if (!done)
		far_remove_step(qp, step);
	return done;
}

/* Whether it changes the host's memory where a program may be watching. */
static bool changes_near_memory(const struct qp *qp, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);
	struct access access = { .by = &qp->who,
				 .key = packet->rkey,
				 .iova = packet->va,
				 .length = packet->dma_length };

	if (traits & (IS_ATOMIC | IS_ATOMIC_WRITE))
		return atomic_range(packet, &access) && !key_far_memory(&access);
	return traits & IS_WRITE && traits & IS_FIRST && access.length && !key_far_memory(&access);
}

static bool lacks_room(const struct qp *qp, const struct packet *packet)
{
	return !bus_has_room(far_of(qp)->bus, packet->length + GRH_SIZE);
}

bool far_blocks(struct qp *qp, const struct packet *packet)
{
	if (far_has_steps(qp) && far_is_crowded(qp))
		return true;
	if (gate_is_landing(qp) && changes_near_memory(qp, packet))
		return true;
	/* Such a packet cannot be refused halfway. */
	return (!qp_is_reliable(qp) || qp_matches_tags(qp)) &&
	       packet_traits(packet) & (IS_SEND | IS_WRITE) &&
	       (is_closing(qp) || lacks_room(qp, packet));
}

bool gate_copy(struct qp *qp, const struct access *from, const struct access *to)
{
	struct far_gate *gate = &qp->gate->far;
	struct ibv_sge source = { .addr = from->iova,
				  .length = (uint32_t)from->length,
				  .lkey = from->key };
	uint8_t bytes[COPY_STEP];
	bool done = true;

	while (done && !gate->copy_failed && gate->copied < source.length) {
		struct access part = *to;

		part.iova += gate->copied;
		part.length = MIN(source.length - gate->copied, sizeof(bytes));
		done = far_read_for_copy(qp, &source, gate->copied, (uint32_t)part.length, bytes) &&
		       (far_target(qp, &part) ? far_write(qp, FAR_COPY, &part, bytes, COPY_PLAIN)
					      : key_write(&part, bytes, COPY_PLAIN));
		gate->copied += done ? (uint32_t)part.length : 0;
	}
	if (done ? gate->responses : key_pending())
		return put_off();
	done &= !gate->copy_failed;
	gate->copied = 0;
	gate->copy_failed = last_access_pending = false;
	return done;
}

bool gate_is_far(const struct qp *qp, const struct access *access)
{
	return far_target(qp, access);
}
