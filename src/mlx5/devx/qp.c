/* The commands that make QPs and DC targets, and those for a DC target's life. */
#include "objects/qp.h"
#include "engine/dc_state.h"
#include "mlx5/devx/commands.h"
#include "mlx5/devx/events.h"
#include "mlx5/devx/services.h"
#include "mlx5/ring_qp.h"

/* So many of a ring's entries are in the engine at a time. The others wait in the ring. */
#define MOST_IN_FLIGHT 512
#define LOG_LARGEST_RECEIVE 5 /* in segments */

enum {
	DCT_ACTIVE,
	DCT_DRAINED = 2
};

static void raise_event(struct qp *engine, enum ibv_event_type type)
{
	devx_raise(&container_of(engine, struct qp_object, engine)->object, event_number_of(type),
		   engine->engine->wakeups);
}

/* Sets command->object even if it fails afterwards. */
static int make(struct command *command, const struct qp_plan *plan, struct ring_qp *ring)
{
	struct qp_object *qp = qp_object_create(devx_builder(command->context), plan);

	if (!qp)
		return errno;
	command->object = &qp->object;
	lane_begin_post(qp->lane);
	qp->engine.raise = raise_event;
	lane_end_post_send(qp->lane, &qp->engine, false);
	ring->send_cq = plan->send_cq;
	return ring_qp_start(qp, ring);
}

static int check_features(struct command *command, const uint8_t *qpc)
{
	static const struct {
		enum field field;
		const char *name;
	} lacking[] = {
		{ QPC_OFFLOAD, "offload_type" },
		{ QPC_SIGNATURE, "wq_signature" },
		{ QPC_RECORD_MODE, "send_dbr_mode" },
		{ QPC_LOG_STREAMS, "log_num_dci_stream_channels" },
		{ QPC_MANAGED, "cd_slave_send or cd_slave_receive" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(lacking); i++)
		if (get(qpc, lacking[i].field))
			return bad_parameter(command, "it has %s, which is not supported",
					     lacking[i].name);
	if (kind_of_service(get(qpc, QPC_SERVICE)) == QP_KINDS)
		return bad_parameter(command,
				     "its st is %#x, and only RC, UC, UD and DCI are supported",
				     get(qpc, QPC_SERVICE));
	return STATUS_OK;
}

static int plan_sends(struct command *command, const uint8_t *qpc, struct qp_plan *plan,
		      struct ring_qp *ring)
{
	ring->blocks = get(qpc, QPC_NO_SQ) ? 0 : 1U << get(qpc, QPC_LOG_SQ_SIZE);
	if (ring->blocks > device_limit(LIMIT_QP_WR))
		return bad_parameter(command, "its log_sq_size of %u exceeds log_max_qp_sz",
				     get(qpc, QPC_LOG_SQ_SIZE));
	plan->cap.max_send_wr = MIN(ring->blocks, MOST_IN_FLIGHT);
	plan->cap.max_send_sge = 1;
	/* The smallest entries, so that the queue is no deeper than was asked for. */
	plan->lists_ops = true;
	return find_cq(command, "cqn_snd", get(qpc, QPC_SEND_CQ), &plan->send_cq);
}

static int plan_receives(struct command *command, const uint8_t *qpc, struct qp_plan *plan,
			 struct ring_qp *ring)
{
	uint32_t type = get(qpc, QPC_RQ_TYPE), number = get(qpc, QPC_RECEIVE_CQ);

	if (type != RQ_OWN && type != RQ_SHARED && type != RQ_NONE)
		return bad_parameter(command, "its rq_type of %u is not supported", type);
	if (plan->kind == QP_DC_INITIATOR && type != RQ_OWN)
		return STATUS_OK;
	if (type == RQ_SHARED)
		return find_srq(command, get(qpc, QPC_SRQ), &plan->srq)
			       ?: find_cq(command, "cqn_rcv", number, &plan->recv_cq);
	if (type == RQ_NONE) {
		plan->recv_cq = plan->send_cq;
		return STATUS_OK;
	}
	if (get(qpc, QPC_LOG_RQ_STRIDE) > LOG_LARGEST_RECEIVE)
		return bad_parameter(command, "its log_rq_stride of %u exceeds max_wqe_sz_rq",
				     get(qpc, QPC_LOG_RQ_STRIDE));
	ring->receive_count = 1U << get(qpc, QPC_LOG_RQ_SIZE);
	ring->receive_stride = (uint32_t)SEGMENT_BYTES << get(qpc, QPC_LOG_RQ_STRIDE);
	if (plan->kind == QP_DC_INITIATOR)
		return bad_parameter(command,
				     "a DCI has no receive queue, so its rq_type cannot be 0");
	plan->cap.max_recv_wr = ring->receive_count;
	plan->cap.max_recv_sge =
		(uint32_t)MIN(ring->receive_stride / SEGMENT_BYTES, device_limit(LIMIT_SGE));
	return find_cq(command, "cqn_rcv", number, &plan->recv_cq);
}

/* The receive ring comes first, and the send ring at the next block. */
static int find_rings(struct command *command, const uint8_t *qpc, struct ring_qp *ring)
{
	size_t receives = (size_t)ring->receive_count * ring->receive_stride;
	struct umem_part both = { .what = "wq_umem_id",
				  .umem = get(command->in, IN_QP_UMEM),
				  .offset = field_get(command->in, IN_QP_UMEM_OFFSET),
				  .size = receives };

	if (ring->blocks)
		both.size = align_up(receives, BLOCK_BYTES) + (uint64_t)ring->blocks * BLOCK_BYTES;

	int status = find_memory(command, both, &ring->memory.umems[0], &ring->receives);

	if (status)
		return status;
	ring->sends = span_at(ring->receives, align_up(receives, BLOCK_BYTES));
	return find_record(command, get(qpc, QPC_RECORD_UMEM), field_get(qpc, QPC_RECORD_OFFSET),
			   &ring->memory.umems[1], &ring->record);
}

int create_qp(struct command *command)
{
	const uint8_t *qpc = command->in + QPC_AT;
	struct qp_plan plan = { .kind = kind_of_service(get(qpc, QPC_SERVICE)),
				.blocks_own_multicast = get(qpc, QPC_BLOCKS_OWN_MULTICAST) };
	struct ring_qp ring = { .user_index = get(qpc, QPC_USER_INDEX) };
	int status = check_features(command, qpc) ?: find_pd(command, get(qpc, QPC_PD), &plan.pd)
		?: plan_sends(command, qpc, &plan, &ring) ?: plan_receives(command, qpc, &plan, &ring)
		?: find_rings(command, qpc, &ring);

	if (!status && ring.blocks)
		status = find_uar(command, get(qpc, QPC_UAR));
	if (!status)
		status = status_of_errno(make(command, &plan, &ring));
	if (!status)
		memcpy(kept_context(command), qpc, QPC_BYTES);
	return status;
}

static int move(struct command *command, struct ibv_qp_attr attr, unsigned int mask)
{
	enum ibv_qp_state state;

	return qp_object_modify(container_of(command->object, struct qp_object, object), &attr,
				IBV_QP_STATE | mask, &state);
}

static int activate(struct command *command, const uint8_t *dctc)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = (uint8_t)get(dctc, DCTC_PORT),
		.pkey_index = (uint16_t)get(dctc, DCTC_PKEY_INDEX),
		.qp_access_flags = (get(dctc, DCTC_REMOTE_READ) ? IBV_ACCESS_REMOTE_READ : 0) |
				   (get(dctc, DCTC_REMOTE_WRITE) ? IBV_ACCESS_REMOTE_WRITE : 0) |
				   (get(dctc, DCTC_REMOTE_ATOMIC) ? IBV_ACCESS_REMOTE_ATOMIC : 0),
		.path_mtu = get(dctc, DCTC_MTU),
		.min_rnr_timer = (uint8_t)get(dctc, DCTC_RNR_TIMER),
	};
	int err = move(command, attr, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);

	attr.qp_state = IBV_QPS_RTR;
	return err ?: move(command, attr, IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
}

/* A DC target has no states to go through: it takes messages at once. */
int create_dct(struct command *command)
{
	const uint8_t *dctc = command->in + HEADER_BYTES;
	struct qp_plan plan = { .kind = QP_DC_TARGET, .dc_key = field_get(dctc, DCTC_KEY) };
	struct ring_qp ring = { .user_index = get(dctc, DCTC_USER_INDEX) };

	if (get(dctc, DCTC_OFFLOAD))
		return bad_parameter(command, "it has offload_type, which is not supported");

	int status = find_pd(command, get(dctc, DCTC_PD), &plan.pd)
		?: find_srq(command, get(dctc, DCTC_SRQ), &plan.srq)
		?: find_cq(command, "cqn", get(dctc, DCTC_CQ), &plan.recv_cq);

	if (!status)
		status = status_of_errno(make(command, &plan, &ring) ?: activate(command, dctc));
	if (!status)
		memcpy(kept_context(command), dctc, DCTC_BYTES);
	return status;
}

int drain_dct(struct command *command)
{
	struct qp_object *qp = container_of(command->object, struct qp_object, object);

	if (load_relaxed(&qp->engine.state) == IBV_QPS_ERR)
		return fail(command, BAD_RESOURCE_STATE, "the DC target is drained already");

	int err = move(command, (struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, 0);

	if (err)
		return status_of_errno(err);
	lane_begin_post(qp->lane);
	devx_raise(command->object, EVENT_DCT_DRAINED, qp->engine.engine->wakeups);
	lane_end_post_send(qp->lane, &qp->engine, false);
	return STATUS_OK;
}

int query_dct(struct command *command)
{
	struct qp_object *qp = container_of(command->object, struct qp_object, object);
	uint8_t *dctc = command->out + HEADER_BYTES;
	struct ibv_qp_attr attr;
	int err = qp_object_query(qp, &attr);

	if (err)
		return status_of_errno(err);
	if (devx_handle(command->object))
		memcpy(dctc, kept_context(command), DCTC_BYTES);
	field_set(dctc, DCTC_STATE, attr.qp_state == IBV_QPS_ERR ? DCT_DRAINED : DCT_ACTIVE);
	field_set(dctc, DCTC_REMOTE_READ, !!(attr.qp_access_flags & IBV_ACCESS_REMOTE_READ));
	field_set(dctc, DCTC_REMOTE_WRITE, !!(attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE));
	field_set(dctc, DCTC_REMOTE_ATOMIC, !!(attr.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC));
	field_set(dctc, DCTC_RNR_TIMER, attr.min_rnr_timer);
	field_set(dctc, DCTC_SRQ, direct_number(&qp->srq->object));
	field_set(dctc, DCTC_PD, direct_number(&qp->pd->protection->object));
	field_set(dctc, DCTC_KEY, qp->engine.target->key);
	field_set(dctc, DCTC_MTU, attr.path_mtu);
	field_set(dctc, DCTC_PORT, attr.port_num);
	field_set(dctc, DCTC_PKEY_INDEX, attr.pkey_index);
	field_set(dctc, DCTC_WRONG_KEYS, load_relaxed(&qp->engine.target->wrong_keys));
	return STATUS_OK;
}
