/* Reads a send entry segment by segment, and checks each field that it uses. */
#include "mlx5/entry.h"

#include <inttypes.h>

#include "base/allowances.h"
#include "engine/pacer.h"
#include "mlx5/umr.h"
#include "mlx5/vector.h"
#include "wire/bytes.h"

#define FENCE_SHIFT 5
#define FENCE_SMALL 1 /* waits only for earlier changes of keys, which are in order anyway */
/* The opcode's modifier of a masked atomic gives its size. */
#define MASKED_4_BYTES 8
#define MASKED_8_BYTES 9
/* The modifier of MLX5_OPCODE_MMO for a plain copy. */
#define MMO_COPY 1
#define SEGMENTS_SHOWN 6

/* The segments that follow the control segment, in this order. */
enum part {
	HAS_PEER = 1 << 0, /* an address vector, on a QP whose requests name their peer */
	HAS_REMOTE = 1 << 1,
	HAS_OPERANDS = 1 << 2,
	HAS_MASKS = 1 << 3,
	HAS_DATA = 1 << 4,
	MAY_BE_INLINE = 1 << 5,
};

#define SENDS (HAS_PEER | HAS_DATA | MAY_BE_INLINE)
#define ATOMIC (HAS_PEER | HAS_REMOTE | HAS_OPERANDS | HAS_DATA)

static const struct opcode_traits {
	const char *name; /* NULL for one that urnic lacks */
	uint8_t op;	  /* enum wqe_op */
	uint8_t parts;
} traits[UINT8_MAX + 1] = {
	[MLX5_OPCODE_SEND_INVAL] = { "SEND_INVAL", WQE_SEND_INV, SENDS },
	[MLX5_OPCODE_RDMA_WRITE] = { "RDMA_WRITE", WQE_WRITE, SENDS | HAS_REMOTE },
	[MLX5_OPCODE_RDMA_WRITE_IMM] = { "RDMA_WRITE_IMM", WQE_WRITE_IMM, SENDS | HAS_REMOTE },
	[MLX5_OPCODE_SEND] = { "SEND", WQE_SEND, SENDS },
	[MLX5_OPCODE_SEND_IMM] = { "SEND_IMM", WQE_SEND_IMM, SENDS },
	[MLX5_OPCODE_RDMA_READ] = { "RDMA_READ", WQE_READ, HAS_PEER | HAS_REMOTE | HAS_DATA },
	[MLX5_OPCODE_ATOMIC_CS] = { "ATOMIC_CS", WQE_COMPARE_SWAP, ATOMIC },
	[MLX5_OPCODE_ATOMIC_FA] = { "ATOMIC_FA", WQE_FETCH_ADD, ATOMIC },
	[MLX5_OPCODE_ATOMIC_MASKED_CS] = { "ATOMIC_MASKED_CS", WQE_COMPARE_SWAP,
					   ATOMIC | HAS_MASKS },
	[MLX5_OPCODE_ATOMIC_MASKED_FA] = { "ATOMIC_MASKED_FA", WQE_FETCH_ADD, ATOMIC | HAS_MASKS },
	[MLX5_OPCODE_NOP] = { "NOP", WQE_NOP, 0 },
	[OPCODE_WAIT] = { "WAIT", WQE_WAIT, 0 },
	[OPCODE_DUMP] = { "DUMP", WQE_DUMP, HAS_DATA },
	[MLX5_OPCODE_UMR] = { "UMR", WQE_LAYOUT, 0 },
	[MLX5_OPCODE_MMO] = { "MMO", WQE_COPY, 0 },
};

/* An entry on its way into a WQE. */
struct reader {
	const struct ring_qp *ring;
	const struct entry *entry;
	struct send_wqe *wqe;
	uint32_t at, end; /* in bytes */
};

/* Yields the status. */
#define reject(reader, status, format, ...)                                                \
	refuse(status, "QP %#x: send entry %u is malformed: " format "; it is %s",         \
	       (reader)->ring->qp->object.number, (reader)->entry->counter, ##__VA_ARGS__, \
	       ENTRY_TEXT((reader)->entry, blocks_for(entry_segments((reader)->entry))))
#define malformed(reader, ...) reject(reader, IBV_WC_LOC_QP_OP_ERR, __VA_ARGS__)
#define cut_short(reader, what)                                     \
	malformed(reader, "its ds of %u leaves no room for its %s", \
		  entry_segments((reader)->entry), what)

const char *entry_format(const struct entry *entry, uint32_t blocks, char text[ENTRY_TEXT_SIZE])
{
	uint32_t shown = MIN(MIN(entry_segments(entry), SEGMENTS_SHOWN),
			     blocks * BLOCK_BYTES / SEGMENT_BYTES);
	int used = snprintf(text, ENTRY_TEXT_SIZE,
			    "%s (opcode %#x, index %u, QP %#x, ds %u, fm_ce_se %#x)",
			    traits[entry_opcode(entry)].name ?: "unknown", entry_opcode(entry),
			    entry_index(entry), entry_qpn(entry), entry_segments(entry),
			    entry->control.fm_ce_se);

	for (size_t segment = 1; segment < shown; segment++) {
		const uint8_t *bytes = entry->bytes + segment * SEGMENT_BYTES;

		used += snprintf(text + used, (size_t)(ENTRY_TEXT_SIZE - used),
				 " [%08x %08x %08x %08x]", get32(bytes), get32(bytes + 4),
				 get32(bytes + 8), get32(bytes + 12));
	}
	return text;
}

uint32_t entry_copy(struct entry *entry, const struct ring_qp *ring, uint16_t counter,
		    uint32_t most)
{
	uint32_t blocks = 1;

	entry->counter = counter;
	for (size_t block = 0; block < blocks; block++) {
		if (!span_read(ring->sends, ((counter + block) & (ring->blocks - 1)) * BLOCK_BYTES,
			       entry->bytes + block * BLOCK_BYTES, BLOCK_BYTES))
			return 0;
		blocks = MIN(blocks_for(entry_segments(entry)), most);
	}
	return blocks;
}

/* The next bytes, in whole segments; NULL if the entry ends before. */
static const uint8_t *take(struct reader *reader, size_t bytes)
{
	const uint8_t *start = reader->entry->bytes + reader->at;

	if (bytes > reader->end - reader->at)
		return NULL;
	reader->at += (uint32_t)align_up(bytes, SEGMENT_BYTES);
	return start;
}

static bool names_peers(const struct qp_object *qp)
{
	return qp->kind == QP_UD || qp->kind == QP_DC_INITIATOR;
}

static int read_peer(struct reader *reader, struct detour *detour)
{
	const struct qp_object *qp = reader->ring->qp;
	const uint8_t *bytes = take(reader, COMPACT_VECTOR_BYTES);
	struct mlx5_wqe_av vector = { .dqp_dct = 0 };
	struct ibv_ah_attr attr;

	if (!bytes)
		return cut_short(reader, "address vector");
	memcpy(&vector, bytes, COMPACT_VECTOR_BYTES);
	if (be32toh(vector.dqp_dct) & MLX5_EXTENDED_UD_AV) {
		if (!take(reader, sizeof(vector) - COMPACT_VECTOR_BYTES))
			return cut_short(reader, "extended address vector");
		memcpy(&vector, bytes, sizeof(vector));
	} else if (!settings_get()->infiniband) {
		return malformed(reader, "on RoCE, dqp_dct needs MLX5_EXTENDED_UD_AV");
	}
	vector_to_attr(&vector, &attr);
	if (detour->state == DETOUR_FAILED)
		return malformed(reader, "its address vector leads nowhere");
	if (detour->state == DETOUR_NONE &&
	    !route_recall(qp->object.context, &attr, &detour->route)) {
		*detour = (struct detour){ .state = DETOUR_NEEDED, .attr = attr };
		return IBV_WC_GENERAL_ERR;
	}

	uint32_t qpn = be32toh(vector.dqp_dct) & NUMBER_MASK;
	uint32_t kbps = static_rate_kbps(attr.static_rate);

	if (qp->kind == QP_UD)
		reader->wqe->datagram =
			(struct wqe_datagram){ .route = detour->route,
					       .qpn = qpn,
					       .qkey = be32toh(vector.key.qkey.qkey),
					       .static_kbps = kbps };
	else
		*wq_dc_peer(&qp->engine.sq, reader->wqe) = (struct dc_peer){
			.route = detour->route,
			.key = be64toh(vector.key.dc_key),
			.qpn = qpn,
			.static_kbps = kbps,
			.stream = be16toh(reader->entry->control.dci_stream_channel_id)
		};
	return 0;
}

static int read_remote(struct reader *reader)
{
	const struct mlx5_wqe_raddr_seg *remote = (const void *)take(reader, sizeof(*remote));

	if (!remote)
		return cut_short(reader, "remote address");
	reader->wqe->remote =
		(struct wqe_remote){ .va = be64toh(remote->raddr), .rkey = be32toh(remote->rkey) };
	return 0;
}

/* Gives their `size` in bytes. */
static int read_operands(struct reader *reader, bool masked, uint32_t *size)
{
	uint8_t modifier = (uint8_t)(be32toh(reader->entry->control.opmod_idx_opcode) >> 24);
	struct send_wqe *wqe = reader->wqe;
	bool swaps = wqe->op == WQE_COMPARE_SWAP;
	uint64_t values[4] = { 0 };
	size_t count = masked && swaps ? 4 : 2;

	if (masked && modifier != MASKED_4_BYTES && modifier != MASKED_8_BYTES)
		return malformed(reader,
				 "its opmod is %#x, and only 8 (4 bytes) and 9 (8 bytes) exist",
				 modifier);
	*size = masked && modifier == MASKED_4_BYTES ? sizeof(uint32_t) : sizeof(uint64_t);

	const uint8_t *bytes = take(reader, count * *size);

	if (!bytes)
		return cut_short(reader, "operands");
	for (size_t i = 0; i < count; i++, bytes += *size)
		values[i] = *size == sizeof(uint32_t) ? get32(bytes) : get64(bytes);
	wqe->remote.swap_add = values[0];
	wqe->remote.compare = swaps ? values[1] : 0;
	wqe->remote.swap_mask = swaps ? values[2] : values[1];
	wqe->remote.compare_mask = values[3];
	wqe->flags |= masked ? WQE_MASKED : 0;
	wqe->flags |= *size == sizeof(uint32_t) ? WQE_BIG_ENDIAN : 0;
	return 0;
}

static bool is_inline(const struct reader *reader)
{
	return get32(reader->entry->bytes + reader->at) & MLX5_INLINE_SEG;
}

/*
 * A WQE is either inline or has a list, and an entry may be both. Its inline bytes then go to the
 * end of the WQE, before `*free_end`, and the list names them there.
 */
static int read_inline(struct reader *reader, char **free_end, struct ibv_sge *sge)
{
	uint32_t length = get32(reader->entry->bytes + reader->at) & ~MLX5_INLINE_SEG;
	const uint8_t *bytes = take(reader, sizeof(uint32_t) + length);
	struct send_wqe *wqe = reader->wqe;

	if (!bytes)
		return malformed(reader, "its inline byte_count of %u runs past its ds", length);
	*sge = (struct ibv_sge){ .length = length, .lkey = reader->ring->own_bytes.key };
	if (!wqe->num_sge && reader->at == reader->end) {
		wqe->flags |= WQE_INLINE;
		memcpy(wqe->sge, bytes + sizeof(uint32_t), length);
		return 0;
	}
	if (length > (size_t)(*free_end - (char *)&wqe->sge[wqe->num_sge]))
		return malformed(reader, "it has too many inline segments");
	*free_end -= length;
	sge->addr = (uintptr_t)memcpy(*free_end, bytes + sizeof(uint32_t), length);
	return 0;
}

static void read_pointer(struct reader *reader, struct ibv_sge *sge)
{
	const struct mlx5_wqe_data_seg *data = (const void *)take(reader, sizeof(*data));

	*sge = (struct ibv_sge){ .addr = be64toh(data->addr),
				 .length = be32toh(data->byte_count) ?: LONGEST_SEGMENT,
				 .lkey = be32toh(data->lkey) };
}

static int read_data(struct reader *reader, bool may_be_inline)
{
	struct send_wqe *wqe = reader->wqe;
	char *free_end = (char *)wqe->sge + WQE_ROOM;
	uint64_t length = 0;

	while (reader->at < reader->end) {
		struct ibv_sge sge;
		int status = 0;

		if (!is_inline(reader))
			read_pointer(reader, &sge);
		else if (may_be_inline)
			status = read_inline(reader, &free_end, &sge);
		else
			status = malformed(reader, "only a send or a WRITE can have inline data");
		if (status)
			return status;
		length += sge.length;
		if (wqe->flags & WQE_INLINE || !sge.length)
			continue;
		if (wqe->num_sge == MAX_SGE || (char *)&wqe->sge[wqe->num_sge + 1] > free_end)
			return malformed(reader, "it has too many data segments; urnic takes %d",
					 MAX_SGE);
		wqe->sge[wqe->num_sge++] = sge;
	}
	if (length > reader->ring->qp->max_message)
		return reject(reader, IBV_WC_LOC_LEN_ERR,
			      "its byte_counts add up to %" PRIu64
			      " bytes, where 0 stands for 2 GiB, and a message may have %u",
			      length, reader->ring->qp->max_message);
	wqe->length = (uint32_t)length;
	return 0;
}

/* It names the last completion to wait for, by its index in its CQ. */
static int read_wait(struct reader *reader)
{
	const uint8_t *bytes = take(reader, SEGMENT_BYTES);

	if (!bytes)
		return cut_short(reader, "wait segment");

	uint32_t number = get32(bytes + 12) & NUMBER_MASK;
	struct cq_counter *counter = cq_counter_find(reader->ring->qp->object.context, number);

	if (!counter)
		return malformed(reader, "its context has no CQ %#x to wait for", number);

	uint32_t produced = load_relaxed(&counter->produced);
	/* Only 24 bits of an index count, so it means the nearest that has those. */
	int32_t ahead = (int32_t)((get32(bytes + 8) + 1 - produced) << 8) / 256;

	reader->wqe->wait.counter = &counter->produced;
	reader->wqe->wait.until = produced + (uint32_t)ahead;
	return 0;
}

static int read_umr(struct reader *reader)
{
	const char *problem = umr_translate(reader->entry->bytes + reader->at,
					    reader->end - reader->at, reader->wqe);

	return problem ? malformed(reader, "%s", problem) : 0;
}

/* Its first segment names room for the card's own notes, of which a copy has none. */
static int read_copy(struct reader *reader)
{
	struct wqe_copy *copy = &reader->wqe->copy;

	if (be32toh(reader->entry->control.opmod_idx_opcode) >> 24 != MMO_COPY)
		return malformed(reader, "its opmod is not 1, and only copies are supported");
	if (reader->end - reader->at < 3 * SEGMENT_BYTES)
		return cut_short(reader, "source and destination");
	take(reader, SEGMENT_BYTES);
	read_pointer(reader, &copy->from);
	read_pointer(reader, &copy->to);
	reader->wqe->length = copy->from.length;
	if (copy->to.length < copy->from.length)
		return reject(reader, IBV_WC_LOC_LEN_ERR,
			      "its destination is shorter than its source");
	return 0;
}

static int read_control(struct reader *reader)
{
	const struct entry *entry = reader->entry;
	const struct qp_object *qp = reader->ring->qp;
	const struct opcode_traits *opcode = &traits[entry_opcode(entry)];
	uint8_t bits = entry->control.fm_ce_se;
	struct send_wqe *wqe = reader->wqe;

	if (!take(reader, sizeof(entry->control)))
		return malformed(reader, "its ds is 0, as if the doorbell record came before it");
	if (entry_index(entry) != entry->counter)
		return malformed(reader,
				 "its index is %u, as if the doorbell record came before it",
				 entry_index(entry));
	if (entry_qpn(entry) != qp->object.number)
		return malformed(reader, "its QP number is %#x", entry_qpn(entry));
	if (!opcode->name)
		return malformed(reader, "its opcode %#x is not supported", entry_opcode(entry));
	if (!(qp->ops >> opcode->op & 1))
		return malformed(reader, "a QP of this type has no opcode %s", opcode->name);
	wqe->op = opcode->op;
	wqe->flags = (bits & MLX5_WQE_CTRL_CQ_UPDATE ? WQE_SIGNALLED : 0) |
		     (bits & MLX5_WQE_CTRL_SOLICITED ? WQE_SOLICITED : 0) |
		     (bits >> FENCE_SHIFT > FENCE_SMALL ? WQE_FENCE : 0);
	wqe->imm = be32toh(entry->control.imm);
	return 0;
}

static bool is_ucx_fence(const struct qp_object *qp, const struct send_wqe *wqe)
{
	return ALLOW_RACES && qp->kind == QP_DC_INITIATOR && wqe->op == WQE_READ &&
	       !wqe->remote.va && wqe->length == UCX_FENCE_LENGTH &&
	       !(wqe->remote.rkey & ~UCX_DC_FENCE_BITS);
}

static int read_entry(struct reader *reader, struct detour *detour)
{
	uint8_t parts = traits[entry_opcode(reader->entry)].parts;
	struct send_wqe *wqe = reader->wqe;
	uint32_t atomic_size = 0;
	int status = read_control(reader);

	if (!status && parts & HAS_PEER && names_peers(reader->ring->qp))
		status = read_peer(reader, detour);
	if (!status && parts & HAS_REMOTE)
		status = read_remote(reader);
	if (!status && parts & HAS_OPERANDS)
		status = read_operands(reader, parts & HAS_MASKS, &atomic_size);
	if (!status && parts & HAS_DATA)
		status = read_data(reader, parts & MAY_BE_INLINE);
	if (!status && wqe->op == WQE_WAIT)
		status = read_wait(reader);
	if (!status && wqe->op == WQE_LAYOUT)
		status = read_umr(reader);
	if (!status && wqe->op == WQE_COPY)
		status = read_copy(reader);
	if (!status && is_ucx_fence(reader->ring->qp, wqe))
		wqe->remote.rkey = UCX_FENCE_RKEY;
	if (status || !atomic_size)
		return status;
	if (wqe->length < atomic_size)
		return reject(reader, IBV_WC_LOC_LEN_ERR,
			      "its byte_count is %u, and the result has %u bytes", wqe->length,
			      atomic_size);
	wqe->length = atomic_size;
	return 0;
}

void wqe_spoil(struct send_wqe *wqe, uint16_t counter, enum ibv_wc_status status)
{
	*wqe = (struct send_wqe){ .wr_id = counter, .op = WQE_SEND, .status = (uint8_t)status };
}

void entry_translate(const struct ring_qp *ring, const struct entry *entry, struct send_wqe *wqe,
		     struct detour *detour)
{
	struct reader reader = { .ring = ring,
				 .entry = entry,
				 .wqe = wqe,
				 .end = entry_segments(entry) * SEGMENT_BYTES };

	*wqe = (struct send_wqe){ .wr_id = entry->counter };

	int status = read_entry(&reader, detour);

	if (status)
		wqe_spoil(wqe, entry->counter, status);
}

uint8_t opcode_of_wqe(const struct send_wqe *wqe)
{
	bool masked = wqe_is_atomic(wqe) && wqe->flags & WQE_MASKED;

	for (int opcode = 0; opcode <= MLX5_OPCODE_MMO; opcode++)
		if (traits[opcode].name && traits[opcode].op == wqe->op &&
		    !!(traits[opcode].parts & HAS_MASKS) == masked)
			return (uint8_t)opcode;
	/* A card binds and invalidates by this. */
	return MLX5_OPCODE_UMR;
}

uint32_t segments_of_wqe(const struct qp_object *qp, const struct send_wqe *wqe)
{
	uint8_t opcode = opcode_of_wqe(wqe), parts = traits[opcode].parts;
	size_t bytes = sizeof(struct mlx5_wqe_ctrl_seg);

	if (opcode == MLX5_OPCODE_UMR)
		bytes += sizeof(struct mlx5_wqe_umr_ctrl_seg) +
			 sizeof(struct mlx5_wqe_mkey_context_seg) +
			 (wqe->op == WQE_INVALIDATE ? 0 : BLOCK_BYTES);
	if (parts & HAS_PEER && names_peers(qp))
		bytes += sizeof(struct mlx5_wqe_av);
	if (wqe->op == WQE_LAYOUT && wqe->layout.count)
		bytes += (wqe->layout.count - !wqe->layout.rounds) * sizeof(struct key_piece) /
			 BLOCK_BYTES * BLOCK_BYTES;
	if (wqe->op == WQE_COPY)
		bytes += 3 * (size_t)SEGMENT_BYTES;
	bytes += SEGMENT_BYTES * (size_t)__builtin_popcount(parts & (HAS_REMOTE | HAS_OPERANDS));
	if (wqe->flags & WQE_INLINE)
		bytes += wqe->length ? sizeof(uint32_t) + wqe->length : 0;
	else if (parts & HAS_DATA)
		bytes += wqe->num_sge * sizeof(struct mlx5_wqe_data_seg);
	return (uint32_t)MIN(align_up(bytes, SEGMENT_BYTES) / SEGMENT_BYTES, MAX_SEGMENTS);
}
