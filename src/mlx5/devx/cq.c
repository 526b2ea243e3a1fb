/* The commands for CQs. */
#include "mlx5/devx/commands.h"
#include "mlx5/devx/events.h"
#include "mlx5/ring_cq.h"

#define STATUS_OVERRUN 9

/* The bits of modify_field_select. */
enum {
	CHANGE_PERIOD = 1 << 0,
	CHANGE_COUNT = 1 << 1,
	CHANGE_OVERRUN = 1 << 2,
	ALL_CHANGES = CHANGE_PERIOD | CHANGE_COUNT | CHANGE_OVERRUN
};

static void notify(struct ring_cq *ring, enum cq_event event, struct wakeups *wakeups)
{
	devx_raise(&ring->cq->object, event == CQ_EVENT_OVERRUN ? EVENT_CQ_ERROR : EVENT_COMPLETION,
		   wakeups);
}

int create_cq(struct command *command)
{
	const uint8_t *cqc = command->in + HEADER_BYTES;

	if (get(cqc, CQC_ENTRY_SIZE) > 1)
		return bad_parameter(command,
				     "its cqe_sz is %u, and only 0 (64 bytes) and 1 (128) exist",
				     get(cqc, CQC_ENTRY_SIZE));
	if (get(cqc, CQC_COMPRESSED))
		return bad_parameter(command,
				     "it has cqe_comp_en, and the device compresses no CQEs");
	if ((1ULL << get(cqc, CQC_LOG_SIZE)) - 1 > device_limit(LIMIT_CQE))
		return bad_parameter(command, "its log_cq_size of %u exceeds log_max_cq_sz",
				     get(cqc, CQC_LOG_SIZE));

	struct ring_cq plan = { .count = 1U << get(cqc, CQC_LOG_SIZE),
				.entry_bytes = 64U << get(cqc, CQC_ENTRY_SIZE),
				.collapsed = get(cqc, CQC_COLLAPSED),
				.ignores_overrun = get(cqc, CQC_IGNORES_OVERRUN),
				.notify = notify };
	struct umem_part entries = { .what = "cq_umem_id",
				     .umem = get(command->in, IN_CQ_UMEM),
				     .offset = field_get(command->in, IN_CQ_UMEM_OFFSET),
				     .size = (uint64_t)(plan.collapsed ? 1 : plan.count) *
					     plan.entry_bytes };
	int status = find_uar(command, get(cqc, CQC_UAR))
		?: find_memory(command, entries, &plan.memory.umems[0], &plan.entries)
		?: find_record(command, get(cqc, CQC_RECORD_UMEM), field_get(cqc, CQC_RECORD_OFFSET),
			       &plan.memory.umems[1], &plan.record);

	if (status)
		return status;

	struct cq_object *cq = ring_cq_create(devx_builder(command->context), &plan);

	if (!cq)
		return status_of_errno(errno);
	command->object = &cq->object;
	cq_moderate(&cq->ring, (uint16_t)get(cqc, CQC_MOST_WAITING),
		    (uint16_t)get(cqc, CQC_PERIOD));
	memcpy(kept_context(command), cqc, CQC_BYTES);
	return STATUS_OK;
}

int modify_cq(struct command *command)
{
	struct cq_object *cq = container_of(command->object, struct cq_object, object);
	struct ring_cq *ring = ring_of_cq(cq);
	const uint8_t *cqc = command->in + HEADER_BYTES;
	uint32_t changes = get(command->in, IN_CQ_CHANGES);
	struct cq_moderation moderation = cq_moderation_of(&cq->ring);

	if (get(command->in, IN_MODIFIER))
		return bad_parameter(command, "its op_mod is not 0, and a ring cannot be resized");
	if (changes & ~ALL_CHANGES)
		return bad_parameter(
			command,
			"its modify_field_select is %#x, and only cq_period, cq_max_count and oi can change",
			changes);
	if (changes & CHANGE_PERIOD)
		moderation.period = (uint16_t)get(cqc, CQC_PERIOD);
	if (changes & CHANGE_COUNT)
		moderation.count = (uint16_t)get(cqc, CQC_MOST_WAITING);
	cq_moderate(&cq->ring, moderation.count, moderation.period);
	lock_take(&ring->lock, RANK_RINGS);
	if (changes & CHANGE_OVERRUN)
		ring->ignores_overrun = get(cqc, CQC_IGNORES_OVERRUN);
	lock_release(&ring->lock, RANK_RINGS);
	return STATUS_OK;
}

int query_cq(struct command *command)
{
	struct ring_cq *ring = ring_of_cq(container_of(command->object, struct cq_object, object));
	const struct mlx5dv_devx_obj *handle = devx_handle(command->object);
	struct cq_moderation moderation = cq_moderation_of(&ring->cq->ring);
	uint8_t *cqc = command->out + HEADER_BYTES;
	struct record record;

	if (handle)
		memcpy(cqc, handle->context, CQC_BYTES);
	field_set(cqc, CQC_LOG_SIZE, (uint64_t)__builtin_ctz(ring->count));
	field_set(cqc, CQC_ENTRY_SIZE, ring->entry_bytes > sizeof(struct mlx5_cqe64));
	field_set(cqc, CQC_PERIOD, moderation.period);
	field_set(cqc, CQC_MOST_WAITING, moderation.count);
	if (record_peek(ring->record, &record))
		field_set(cqc, CQC_CONSUMED, record.words[RECORD_CONSUMED]);
	lock_take(&ring->lock, RANK_RINGS);
	field_set(cqc, CQC_IGNORES_OVERRUN, ring->ignores_overrun);
	field_set(cqc, CQC_STATUS, ring->overrun ? STATUS_OVERRUN : 0);
	field_set(cqc, CQC_PRODUCED, ring->produced);
	lock_release(&ring->lock, RANK_RINGS);
	return STATUS_OK;
}
