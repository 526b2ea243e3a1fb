/* The commands for RMPs, which are shared receive queues. */
#include "mlx5/devx/commands.h"
#include "mlx5/devx/events.h"
#include "mlx5/receives.h"

enum {
	TYPE_LINKED,
	TYPE_CYCLIC
};
#define STATE_READY 1
#define LOG_SMALLEST_STRIDE 5
#define LOG_LARGEST_STRIDE 9

static void raise_event(struct srq *srq, enum ibv_event_type type, struct wakeups *wakeups)
{
	devx_raise(&container_of(srq, struct srq_object, ring)->object, event_number_of(type),
		   wakeups);
}

static int check_shape(struct command *command, const uint8_t *rmpc)
{
	const uint8_t *wq = rmpc + WQ_AT;

	if (get(rmpc, RMPC_STATE) != STATE_READY)
		return bad_parameter(command, "its state is %u, and must be 1 (RDY)",
				     get(rmpc, RMPC_STATE));
	if (get(wq, WQ_TYPE) > TYPE_CYCLIC)
		return bad_parameter(command,
				     "its wq_type is %u, and the device has no striding queues",
				     get(wq, WQ_TYPE));
	if (get(wq, WQ_SIGNATURE) || get(rmpc, RMPC_BARE_ENTRIES))
		return bad_parameter(command,
				     "wq_signature and basic_cyclic_rcv_wqe are not supported");
	if (get(wq, WQ_LOG_STRIDE) < LOG_SMALLEST_STRIDE ||
	    get(wq, WQ_LOG_STRIDE) > LOG_LARGEST_STRIDE)
		return bad_parameter(command, "its log_wq_stride is %u, outside %d to %d",
				     get(wq, WQ_LOG_STRIDE), LOG_SMALLEST_STRIDE,
				     LOG_LARGEST_STRIDE);
	if ((1ULL << get(wq, WQ_LOG_SIZE)) - 1 > device_limit(LIMIT_SRQ_WR))
		return bad_parameter(command, "its log_wq_sz of %u exceeds log_max_wq_sz",
				     get(wq, WQ_LOG_SIZE));
	return STATUS_OK;
}

static int set_limit(struct srq_object *srq, const uint8_t *rmpc)
{
	return srq_object_modify(srq,
				 &(struct ibv_srq_attr){ .srq_limit = get(rmpc + WQ_AT, WQ_LIMIT) },
				 IBV_SRQ_LIMIT);
}

int create_rmp(struct command *command)
{
	const uint8_t *rmpc = command->in + RMPC_AT, *wq = rmpc + WQ_AT;
	struct ring_srq ring = { .count = 1U << get(wq, WQ_LOG_SIZE),
				 .stride = 1U << get(wq, WQ_LOG_STRIDE),
				 .linked = get(wq, WQ_TYPE) == TYPE_LINKED };
	struct umem_part entries = { .what = "wq_umem_id",
				     .umem = get(wq, WQ_UMEM),
				     .offset = field_get(wq, WQ_UMEM_OFFSET),
				     .size = (uint64_t)ring.count * ring.stride };
	struct srq_plan plan = { .type = IBV_SRQT_BASIC,
				 .max_wr = (uint32_t)MIN(ring.count, device_limit(LIMIT_SRQ_WR)),
				 .max_sge = ring.stride / SEGMENT_BYTES - 1 };
	int status = check_shape(command, rmpc) ?: find_pd(command, get(wq, WQ_PD), &plan.pd)
		?: find_memory(command, entries, &ring.memory.umems[0], &ring.entries)
		?: find_record(command, get(wq, WQ_RECORD_UMEM), field_get(wq, WQ_RECORD_OFFSET),
			       &ring.memory.umems[1], &ring.record);

	if (status)
		return status;

	struct srq_object *srq = srq_object_create(devx_builder(command->context), &plan);

	if (!srq)
		return status_of_errno(errno);
	command->object = &srq->object;
	memcpy(kept_context(command), rmpc, RMPC_BYTES);
	srq->ring.raise = raise_event;
	return status_of_errno(ring_srq_start(srq, &ring) ?: set_limit(srq, rmpc));
}

int modify_rmp(struct command *command)
{
	const uint8_t *rmpc = command->in + RMPC_AT;

	if (get(rmpc, RMPC_STATE) != STATE_READY)
		return bad_parameter(command, "its state is %u, and must stay 1 (RDY)",
				     get(rmpc, RMPC_STATE));
	if (!get(command->in, IN_RMP_SETS_LIMIT))
		return STATUS_OK;
	return status_of_errno(
		set_limit(container_of(command->object, struct srq_object, object), rmpc));
}

int query_rmp(struct command *command)
{
	struct srq_object *srq = container_of(command->object, struct srq_object, object);
	const struct ring_srq *ring = ring_of_srq(srq);
	uint8_t *rmpc = command->out + RMPC_AT, *wq = rmpc + WQ_AT;
	struct ibv_srq_attr attr;
	int err = srq_object_query(srq, &attr);

	if (err)
		return status_of_errno(err);
	if (devx_handle(command->object))
		memcpy(rmpc, kept_context(command), RMPC_BYTES);
	if (ring) {
		field_set(wq, WQ_LOG_SIZE, (uint64_t)__builtin_ctz(ring->count));
		field_set(wq, WQ_LOG_STRIDE, (uint64_t)__builtin_ctz(ring->stride));
	}
	field_set(rmpc, RMPC_STATE, STATE_READY);
	field_set(wq, WQ_PD, direct_number(&srq->pd->protection->object));
	field_set(wq, WQ_LIMIT, attr.srq_limit);
	return STATUS_OK;
}
