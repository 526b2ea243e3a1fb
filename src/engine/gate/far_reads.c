/* Fetches parts of requests and of READ responses, and keeps each until it has been sent. */
#include "engine/gate/far_reads.h"

#include "base/log.h"
#include "engine/gate/far_steps.h"

/* The most blocks that one sender has, and how many messages it looks at for them. */
#define MAX_AHEAD 16
#define MAX_LOOKS 64

/* A message that is to be sent. Its bytes are fetched only for it, and never kept for a later one.
 */
struct source {
	uint64_t name; /* tells it from the others of its reader */
	uint32_t length;
	uint32_t right;
	struct sge_list list;
	struct ibv_sge only; /* what `list` has, unless it is a WQE's */
};

/* Describes the message that comes so many after the present one. Returns false for none. */
typedef bool source_finder(const struct qp *qp, uint32_t distance, struct source *source);

static bool is_far(const struct source *source)
{
	for_each_piece(piece, &source->list, source->right, 0, source->length)
		if (key_far_memory(&piece.access))
			return true;
	return false;
}

static void describe_request(const struct qp *qp, uint32_t position, struct source *source)
{
	const struct send_wqe *wqe = qp_wqe(qp, position);
	bool reads = !wqe->status && !(wqe->flags & WQE_INLINE) && !wqe_awaits_response(wqe);

	*source = (struct source){
		.name = position,
		.length = reads ? wqe->length : 0,
		.list = { .by = &qp->who, .what = "send", .sge = wqe->sge, .count = wqe->num_sge }
	};
}

/* Not past one whose bytes or keys may depend on those before it, or that a gate may delay. */
static bool find_request(const struct qp *qp, uint32_t distance, struct source *source)
{
	uint32_t position = qp->req.next + distance;

	if (distance &&
	    (position == qp->sq.head || qp->state != IBV_QPS_RTS ||
	     qp_wqe(qp, position)->flags & WQE_FENCE || wqe_is_local(qp_wqe(qp, position)) ||
	     hostile_of(qp) || qp->engine->gates->hold_time))
		return false;
	describe_request(qp, position, source);
	return true;
}

static uint32_t offset_in(const struct qp *qp, const struct reply *reply)
{
	return reply->sent << qp->mtu_shift;
}

static bool find_reply(const struct qp *qp, uint32_t distance, struct source *source)
{
	if (distance >= qp->resp.reply_count)
		return false;

	const struct reply *reply = reply_at(qp, distance);
	uint32_t sent = offset_in(qp, reply);

	*source = (struct source){
		.name = (reply->va - sent) << 24 ^ ((reply->psn - reply->sent) & PSN_MASK),
		.length = reply->length && !reply->zeros ? sent + reply->length : 0,
		.right = IBV_ACCESS_REMOTE_READ,
		.list = { .by = &qp->who, .what = "READ", .sge = &source->only, .count = 1 },
		.only = { .addr = reply->va - sent,
			  .length = sent + reply->length,
			  .lkey = reply->rkey }
	};
	return true;
}

static struct bus_block *first_block(const struct far_reader *reader)
{
	return reader->count ? list_first(&reader->blocks, struct bus_block, node) : NULL;
}

static void give_back(struct qp *qp, struct far_reader *reader, struct bus_block *block)
{
	bus_give_block(far_of(qp)->bus, block);
	reader->count--;
}

void far_drop_blocks(struct qp *qp, struct far_reader *reader)
{
	while (reader->count)
		give_back(qp, reader, first_block(reader));
}

/* Begins to fetch a block's worth from `offset` on. Returns false as in memory/keys.h. */
static bool fetch(struct qp *qp, struct far_reader *reader, const struct source *source,
		  uint32_t offset)
{
	struct bus *bus = far_of(qp)->bus;

	far_watch(qp);

	struct bus_block *block = bus_take_block(bus);

	last_access_pending = !block;
	if (!block)
		return false;
	block->source = source->name;
	block->offset = offset;
	block->length = MIN(source->length - offset, bus->block_size);
	for_each_piece(piece, &source->list, source->right, offset, block->length) {
		struct transfer transfer = { .buffer = (char *)block->bytes + piece.done,
					     .length = piece.access.length,
					     .job = &block->job };

		if (!key_transfer(piece.access, transfer)) {
			bus_give_block(bus, block);
			return false;
		}
	}
	list_append(&reader->blocks, &block->node);
	reader->count++;
	return true;
}

/* Goes on from the reader's last block. What is refused here is refused again in its turn. */
static void fetch_ahead(struct qp *qp, struct far_reader *reader, source_finder *find)
{
	struct source source;
	bool passed = false;

	for (uint32_t distance = 0; distance < MAX_LOOKS && find(qp, distance, &source);
	     distance++) {
		const struct bus_block *last =
			container_of(reader->blocks.prev, struct bus_block, node);
		uint32_t offset = 0;

		if (source.name == last->source) {
			offset = last->offset + last->length;
			passed = true;
		} else if (!passed || !is_far(&source)) {
			continue;
		}
		for (; offset < source.length; offset += far_of(qp)->bus->block_size)
			if (reader->count == MAX_AHEAD || bus_is_short(far_of(qp)->bus) ||
			    !fetch(qp, reader, &source, offset))
				return;
	}
}

static bool covers(const struct bus_block *block, const struct source *source, uint32_t offset,
		   uint32_t length)
{
	return block->source == source->name && offset >= block->offset &&
	       offset - block->offset + (uint64_t)length <= block->length;
}

/* The block with these bytes, once they have landed. Otherwise NULL, as in memory/keys.h. */
static struct bus_block *find_block(struct qp *qp, struct far_reader *reader,
				    const struct source *source, uint32_t offset, uint32_t length,
				    source_finder *find)
{
	while (reader->count && !covers(first_block(reader), source, offset, length))
		give_back(qp, reader, first_block(reader));
	if (!reader->count && !fetch(qp, reader, source, offset)) {
		reader->waits = key_pending();
		return NULL;
	}
	if (find && reader->count <= MAX_AHEAD / 2)
		fetch_ahead(qp, reader, find);

	struct bus_block *block = first_block(reader);

	reader->waits = last_access_pending = !bus_has_landed(far_of(qp)->bus, block->job.ticket);
	return reader->waits ? NULL : block;
}

static bool take_bytes(struct qp *qp, struct far_reader *reader, struct bus_block *block,
		       uint32_t offset, uint32_t length, const struct tx_buffer *to)
{
	const char *failure = block->job.failure;

	if (failure)
		explain("QP %#x: a copy from GPU memory has failed: %s", qp_number(qp), failure);
	else
		guard_copy_crc(to->payload, block->bytes + (offset - block->offset), length,
			       to->mode, to->crc);
	if (failure || offset + length == block->offset + block->length)
		give_back(qp, reader, block);
	reader->idle_ticks = 0;
	return !failure;
}

/* Once a message's blocks are there, its keys need not be looked at for each packet. */
static bool goes_by_blocks(const struct qp *qp, const struct far_reader *reader,
			   const struct source *source)
{
	return far_of(qp) && source->length &&
	       ((reader->count && first_block(reader)->source == source->name) || is_far(source));
}

bool gate_gather(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		 const struct tx_buffer *to)
{
	struct far_reader *reader = &qp->gate->far.sends;
	struct source source;

	invariant(wqe == qp_wqe(qp, qp->req.next));
	describe_request(qp, qp->req.next, &source);
	/* A message that is sent again may have lost its key meanwhile. */
	if (!length || !goes_by_blocks(qp, reader, &source) || (!offset && !is_far(&source)))
		return wqe_gather(&qp->who, wqe, offset, length, to);

	struct bus_block *block = find_block(qp, reader, &source, offset, length, find_request);

	if (block && !qp->req.one_at_a_time)
		qp->req.pending_waits = 0;
	return block && take_bytes(qp, reader, block, offset, length, to);
}

bool far_read_for_copy(struct qp *qp, const struct ibv_sge *from, uint32_t offset, uint32_t length,
		       void *to)
{
	struct far_reader *reader = &qp->gate->far.sends;
	struct source source = {
		.name = qp->req.next,
		.length = from->length,
		.list = { .by = &qp->who, .what = "copy", .sge = from, .count = 1 }
	};

	struct bus_block *block = find_block(qp, reader, &source, offset, length, NULL);

	return block &&
	       take_bytes(qp, reader, block, offset, length, &(struct tx_buffer){ .payload = to });
}

/* A refusal is left for gate_read_reply(), which meets it again. */
bool gate_has_reply(struct qp *qp)
{
	struct far_reader *reader = &qp->gate->far.replies;
	const struct reply *reply = reply_at(qp, 0);
	uint32_t length = MIN(reply->length, qp->link->caps->segment ?: qp_mtu(qp));
	struct source source;

	return !find_reply(qp, 0, &source) || !goes_by_blocks(qp, reader, &source) ||
	       find_block(qp, reader, &source, offset_in(qp, reply), length, find_reply) ||
	       !key_pending();
}

bool gate_read_reply(struct qp *qp, const struct access *access, const struct tx_buffer *to)
{
	struct far_reader *reader = &qp->gate->far.replies;
	uint32_t offset = offset_in(qp, reply_at(qp, 0)), length = (uint32_t)access->length;
	struct source source;

	if (!find_reply(qp, 0, &source) || !goes_by_blocks(qp, reader, &source))
		return key_read(access, to->payload, to->mode, to->crc);

	struct bus_block *block = find_block(qp, reader, &source, offset, length, NULL);

	return block && take_bytes(qp, reader, block, offset, length, to);
}
