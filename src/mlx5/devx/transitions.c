/* The commands that change and query a QP, which may also be one of the verbs. */
#include "device/lane.h"
#include "mlx5/devx/commands.h"
#include "mlx5/devx/pacing.h"
#include "mlx5/devx/services.h"
#include "mlx5/vector.h"
#include "objects/qp.h"

#define MIGRATED 3
#define DSCP_SHIFT 2
#define ANY_STATE UINT8_MAX

/* The bits of opt_param_mask. */
enum option {
	OPTION_READ = 1 << 1,
	OPTION_ATOMIC = 1 << 2,
	OPTION_WRITE = 1 << 3,
	OPTION_PKEY_INDEX = 1 << 4,
	OPTION_QKEY = 1 << 5,
	OPTION_RNR_TIMER = 1 << 6,
	OPTION_MIGRATION = 1 << 10, /* a path is always migrated, so it changes nothing */
	OPTION_PORT = 1 << 16,
	OPTION_PACING = 1 << 22,
};

#define RIGHTS (OPTION_READ | OPTION_ATOMIC | OPTION_WRITE)
#define RUNNING (RIGHTS | OPTION_QKEY | OPTION_RNR_TIMER | OPTION_MIGRATION | OPTION_PACING)

static const struct transition {
	uint16_t opcode;
	uint8_t from, to;
	unsigned int sets;    /* IBV_QP_ flags, of which a QP takes those that its kind has */
	uint32_t always, may; /* enum option */
} transitions[] = {
	{ .opcode = RST2INIT_QP,
	  .from = IBV_QPS_RESET,
	  .to = IBV_QPS_INIT,
	  .always = RIGHTS | OPTION_PKEY_INDEX | OPTION_QKEY | OPTION_PORT },
	{ .opcode = INIT2INIT_QP,
	  .from = IBV_QPS_INIT,
	  .to = IBV_QPS_INIT,
	  .may = RIGHTS | OPTION_PKEY_INDEX | OPTION_QKEY | OPTION_PORT },
	{ .opcode = INIT2RTR_QP,
	  .from = IBV_QPS_INIT,
	  .to = IBV_QPS_RTR,
	  .sets = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		  IBV_QP_MAX_DEST_RD_ATOMIC,
	  .always = OPTION_RNR_TIMER,
	  .may = RIGHTS | OPTION_PKEY_INDEX | OPTION_QKEY },
	{ .opcode = RTR2RTS_QP,
	  .from = IBV_QPS_RTR,
	  .to = IBV_QPS_RTS,
	  .sets = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		  IBV_QP_MAX_QP_RD_ATOMIC,
	  .may = RUNNING },
	{ .opcode = RTS2RTS_QP, .from = IBV_QPS_RTS, .to = IBV_QPS_RTS, .may = RUNNING },
	{ .opcode = SQERR2RTS_QP,
	  .from = IBV_QPS_SQE,
	  .to = IBV_QPS_RTS,
	  .may = RIGHTS | OPTION_QKEY },
	{ .opcode = TO_ERR_QP, .from = ANY_STATE, .to = IBV_QPS_ERR },
	{ .opcode = TO_RST_QP, .from = ANY_STATE, .to = IBV_QPS_RESET },
};

static const struct {
	enum option option;
	enum field field;
	unsigned int flag;
} rights[] = {
	{ OPTION_READ, QPC_REMOTE_READ, IBV_ACCESS_REMOTE_READ },
	{ OPTION_WRITE, QPC_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE },
	{ OPTION_ATOMIC, QPC_REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC },
};

static struct ibv_ah_attr read_path(const uint8_t *path)
{
	bool infiniband = settings_get()->infiniband;
	struct ibv_ah_attr attr = {
		.grh = { .flow_label = get(path, PATH_FLOW_LABEL),
			 .sgid_index = (uint8_t)get(path, PATH_GID_INDEX),
			 .hop_limit = (uint8_t)get(path, PATH_HOP_LIMIT),
			 .traffic_class = (uint8_t)get(path, PATH_CLASS) },
		.dlid = infiniband ? (uint16_t)get(path, PATH_DLID) : 0,
		.sl = (uint8_t)get(path, infiniband ? PATH_SL : PATH_PRIORITY),
		.src_path_bits = (uint8_t)get(path, PATH_SOURCE_BITS),
		.static_rate = rate_from_code((uint8_t)get(path, PATH_RATE)),
		.is_global = !infiniband || get(path, PATH_HAS_GRH),
		/* The port was chosen on the way to INIT, and not all programs name it again. */
		.port_num = (uint8_t)get(path, PATH_PORT) ?: 1,
	};

	if (!infiniband && get(path, PATH_DSCP))
		attr.grh.traffic_class = (uint8_t)(get(path, PATH_DSCP) << DSCP_SHIFT);
	memcpy(&attr.grh.dgid, path + PATH_GID_AT, sizeof(attr.grh.dgid));
	return attr;
}

/* `access` has the QP's rights so far. */
static struct ibv_qp_attr read_context(const uint8_t *qpc, uint32_t options, unsigned int access)
{
	const uint8_t *path = qpc + PATH_AT;

	for (size_t i = 0; i < ARRAY_SIZE(rights); i++)
		if (options & rights[i].option)
			access = (access & ~rights[i].flag) |
				 (get(qpc, rights[i].field) ? rights[i].flag : 0);
	return (struct ibv_qp_attr){
		.path_mtu = get(qpc, QPC_MTU),
		.qkey = get(qpc, QPC_QKEY),
		.rq_psn = get(qpc, QPC_RECEIVE_PSN),
		.sq_psn = get(qpc, QPC_SEND_PSN),
		.dest_qp_num = get(qpc, QPC_REMOTE_QPN),
		.qp_access_flags = access,
		.ah_attr = read_path(path),
		.pkey_index = (uint16_t)get(path, PATH_PKEY_INDEX),
		.max_rd_atomic = (uint8_t)(1U << get(qpc, QPC_LOG_SENT_READS)),
		.max_dest_rd_atomic = (uint8_t)(1U << get(qpc, QPC_LOG_SERVED_READS)),
		.min_rnr_timer = (uint8_t)get(qpc, QPC_RNR_TIMER),
		.port_num = (uint8_t)get(path, PATH_PORT),
		.timeout = (uint8_t)get(path, PATH_TIMEOUT),
		.retry_cnt = (uint8_t)get(qpc, QPC_RETRIES),
		.rnr_retry = (uint8_t)get(qpc, QPC_RNR_RETRIES),
	};
}

static unsigned int mask_of_options(uint32_t options)
{
	return (options & RIGHTS ? IBV_QP_ACCESS_FLAGS : 0) |
	       (options & OPTION_PKEY_INDEX ? IBV_QP_PKEY_INDEX : 0) |
	       (options & OPTION_QKEY ? IBV_QP_QKEY : 0) |
	       (options & OPTION_RNR_TIMER ? IBV_QP_MIN_RNR_TIMER : 0) |
	       (options & OPTION_PORT ? IBV_QP_PORT : 0);
}

/* Takes the fields that the verbs lack, for a QP that a command has made. */
static void take_own_fields(struct command *command, struct qp_object *qp, uint32_t options)
{
	const uint8_t *qpc = command->in + QPC_AT;
	uint8_t *kept = kept_context(command);
	uint32_t log_message = get(qpc, QPC_LOG_MESSAGE);
	uint64_t most = device_limit(LIMIT_MESSAGE);

	if (options & OPTION_ATOMIC)
		field_set(kept, QPC_ATOMIC_MODE, get(qpc, QPC_ATOMIC_MODE));
	if (command->opcode != INIT2RTR_QP)
		return;
	memcpy(kept + PATH_AT + PATH_MAC_AT, qpc + PATH_AT + PATH_MAC_AT, MAC_BYTES);
	lane_begin_post(qp->lane);
	/* A program that leaves the field out does not mean messages of one byte. */
	qp->max_message = (uint32_t)(log_message ? MIN(1ULL << log_message, most) : most);
	lane_end_post_send(qp->lane, &qp->engine, false);
}

int modify_qp(struct command *command)
{
	struct qp_object *qp = container_of(command->object, struct qp_object, object);
	const struct transition *step = transitions;
	const uint8_t *qpc = command->in + QPC_AT;
	enum ibv_qp_state state;
	struct ibv_qp_attr attr;
	int err = qp_object_query(qp, &attr);

	if (err)
		return status_of_errno(err);
	while (step->opcode != command->opcode)
		step++;
	if (step->from != ANY_STATE && step->from != attr.qp_state)
		return fail(command, BAD_QP_STATE, "QP %#x is in %s", qp->object.number,
			    qp_state_name(attr.qp_state));
	if (step->sets & IBV_QP_AV && get(qpc + PATH_AT, PATH_FORCED_LOOPBACK))
		return bad_parameter(command, "it has fl, which is not supported");

	/* As on a card, an option that the transition does not have is passed over. */
	uint32_t options = step->always | (get(command->in, IN_QP_OPTIONS) & step->may);
	unsigned int mask = (step->sets | mask_of_options(options)) & qp_kinds[qp->kind].attributes;

	struct ibv_qp_rate_limit_attr limit;
	int status = options & OPTION_PACING ? find_pacing(command, get(qpc, QPC_PACING), &limit)
					     : STATUS_OK;

	if (status)
		return status;
	attr = read_context(qpc, options, attr.qp_access_flags);
	attr.qp_state = step->to;
	err = qp_object_modify(qp, &attr, IBV_QP_STATE | mask, &state);
	if (!err && devx_handle(command->object))
		take_own_fields(command, qp, options);
	if (!err && options & OPTION_PACING)
		err = lane_limit_rate(qp->lane, &qp->engine, &limit);
	return status_of_errno(err);
}

static void write_path(uint8_t *path, const struct ibv_qp_attr *attr)
{
	const struct ibv_ah_attr *address = &attr->ah_attr;
	bool infiniband = settings_get()->infiniband;

	field_set(path, PATH_PKEY_INDEX, attr->pkey_index);
	field_set(path, PATH_PORT, attr->port_num);
	field_set(path, PATH_TIMEOUT, attr->timeout);
	field_set(path, PATH_HAS_GRH, infiniband && address->is_global);
	field_set(path, PATH_DLID, address->dlid);
	field_set(path, PATH_SOURCE_BITS, address->src_path_bits);
	field_set(path, infiniband ? PATH_SL : PATH_PRIORITY, address->sl);
	field_set(path, PATH_RATE, rate_to_code(address->static_rate));
	field_set(path, PATH_GID_INDEX, address->grh.sgid_index);
	field_set(path, PATH_HOP_LIMIT, address->grh.hop_limit);
	field_set(path, PATH_CLASS, address->grh.traffic_class);
	field_set(path, PATH_DSCP, infiniband ? 0 : address->grh.traffic_class >> DSCP_SHIFT);
	field_set(path, PATH_FLOW_LABEL, address->grh.flow_label);
	memcpy(path + PATH_GID_AT, &address->grh.dgid, sizeof(address->grh.dgid));
}

static uint64_t log_of(uint32_t power)
{
	return power ? (uint64_t)__builtin_ctz(power) : 0;
}

static void write_rings(uint8_t *qpc, const struct ring_qp *ring)
{
	struct record record;

	field_set(qpc, QPC_NO_SQ, !ring->blocks);
	field_set(qpc, QPC_LOG_SQ_SIZE, log_of(ring->blocks));
	field_set(qpc, QPC_LOG_RQ_SIZE, log_of(ring->receive_count));
	field_set(qpc, QPC_LOG_RQ_STRIDE, log_of(ring->receive_stride / SEGMENT_BYTES));
	field_set(qpc, QPC_SENDS_TAKEN, load_relaxed(&ring->sends_taken));
	field_set(qpc, QPC_RECEIVES_TAKEN, load_relaxed(&ring->receives_taken));
	if (!record_peek(ring->record, &record))
		return;
	field_set(qpc, QPC_SENDS_RUNG, record.words[MLX5_SND_DBR]);
	field_set(qpc, QPC_RECEIVES_RUNG, (uint16_t)record.words[MLX5_RCV_DBR]);
}

int query_qp(struct command *command)
{
	static const uint8_t states[] = {
		[IBV_QPS_INIT] = 1, [IBV_QPS_RTR] = 2, [IBV_QPS_RTS] = 3,
		[IBV_QPS_SQE] = 4,  [IBV_QPS_SQD] = 5, [IBV_QPS_ERR] = 6
	};
	struct qp_object *qp = container_of(command->object, struct qp_object, object);
	const struct mlx5dv_devx_obj *handle = devx_handle(command->object);
	const struct ring_qp *ring = ring_of_qp(qp);
	uint8_t *qpc = command->out + QPC_AT;
	struct ibv_qp_attr attr;
	int err = qp_object_query(qp, &attr);

	if (err)
		return status_of_errno(err);
	if (handle)
		memcpy(qpc, handle->context, QPC_BYTES);
	else if (qp->srq || !qp->cap.max_recv_wr)
		field_set(qpc, QPC_RQ_TYPE, qp->srq ? RQ_SHARED : RQ_NONE);
	if (ring)
		write_rings(qpc, ring);
	if (qp->srq)
		field_set(qpc, QPC_SRQ, direct_number(&qp->srq->object));
	write_path(qpc + PATH_AT, &attr);
	for (size_t i = 0; i < ARRAY_SIZE(rights); i++)
		field_set(qpc, rights[i].field, !!(attr.qp_access_flags & rights[i].flag));
	field_set(qpc, QPC_STATE, states[attr.qp_state]);
	field_set(qpc, QPC_SERVICE, (uint64_t)service_of_kind(qp->kind));
	field_set(qpc, QPC_MIGRATION, MIGRATED);
	field_set(qpc, QPC_PD, direct_number(&qp->pd->protection->object));
	field_set(qpc, QPC_MTU, attr.path_mtu);
	field_set(qpc, QPC_LOG_MESSAGE, log_of(qp->max_message));
	field_set(qpc, QPC_REMOTE_QPN, attr.dest_qp_num);
	field_set(qpc, QPC_LOG_SENT_READS, log_of(attr.max_rd_atomic));
	field_set(qpc, QPC_LOG_SERVED_READS, log_of(attr.max_dest_rd_atomic));
	field_set(qpc, QPC_RETRIES, attr.retry_cnt);
	field_set(qpc, QPC_RNR_RETRIES, attr.rnr_retry);
	field_set(qpc, QPC_RNR_TIMER, attr.min_rnr_timer);
	field_set(qpc, QPC_SEND_PSN, attr.sq_psn);
	field_set(qpc, QPC_RECEIVE_PSN, attr.rq_psn);
	field_set(qpc, QPC_QKEY, attr.qkey);
	return STATUS_OK;
}
