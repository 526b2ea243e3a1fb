/* The commands for memory keys. Each is an indirect key, since the program chooses its tag. */
#include <inttypes.h>
#include <stdlib.h>

#include "device/gpu.h"
#include "memory/pin/pin.h"
#include "memory/registry.h"
#include "mlx5/devx/commands.h"

enum mode {
	MODE_PAGES = 1, /* MTT: a part of a block of user memory */
	MODE_LIST,	/* KLM: parts of other keys */
	MODE_EVEN_LIST, /* KSM: the same, and all have one size */
};

#define LOG_LONGEST_PIECE 31

/* What the pieces of a key in MODE_PAGES name. */
struct pages {
	struct addition addition;
	struct region region;
};

static uint32_t access_of(const uint8_t *mkc)
{
	return (get(mkc, MKC_LOCAL_WRITE) ? IBV_ACCESS_LOCAL_WRITE : 0) |
	       (get(mkc, MKC_REMOTE_READ) ? IBV_ACCESS_REMOTE_READ : 0) |
	       (get(mkc, MKC_REMOTE_WRITE) ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (get(mkc, MKC_REMOTE_ATOMIC) ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static int check_context(struct command *command, const uint8_t *mkc, uint32_t mode)
{
	uint64_t start = field_get(mkc, MKC_START), length = field_get(mkc, MKC_LENGTH);

	if (mode < MODE_PAGES || mode > MODE_EVEN_LIST)
		return bad_parameter(
			command, "its access_mode is %u, and only MTT, KLM and KSM are supported",
			mode);
	if (get(mkc, MKC_SIGNATURES) || get(mkc, MKC_CRYPTO) || get(mkc, MKC_WHOLE_SPACE) ||
	    get(command->in, IN_MKEY_ON_DEMAND) || get(command->in, IN_MKEY_INDEX))
		return bad_parameter(
			command,
			"bsf_en, crypto_en, length64, pg_access and input_mkey_index are not supported");
	if (start + length < start)
		return bad_parameter(command, "its start_addr and len are no range");
	return STATUS_OK;
}

static int read_list(struct command *command, bool even, struct key_piece *pieces, uint32_t count)
{
	const uint8_t *mkc = command->in + HEADER_BYTES;
	uint64_t total = 0;

	if (command->rest_length / PIECE_BYTES < count)
		return fail(command, BAD_INPUT_LENGTH, "it ends before its %u entries", count);
	for (size_t i = 0; i < count; i++) {
		uint8_t piece[PIECE_BYTES];

		memcpy(piece, command->rest + i * PIECE_BYTES, PIECE_BYTES);
		pieces[i] = (struct key_piece){
			.iova = field_get(piece, PIECE_ADDRESS),
			.length = even ? 1U << get(mkc, MKC_LOG_PIECE_SIZE)
				       : get(piece, PIECE_LENGTH),
			.key = get(piece, PIECE_KEY),
		};
		total += pieces[i].length;
	}
	if (!get(mkc, MKC_FREE) && total < field_get(mkc, MKC_LENGTH))
		return bad_parameter(command,
				     "its len is %" PRIu64 ", and its entries cover %" PRIu64,
				     field_get(mkc, MKC_LENGTH), total);
	return STATUS_OK;
}

static int stop_pages(struct object *object)
{
	struct pages *pages = container_of(object->addition, struct pages, addition);
	int err = object->stop(object);

	if (err)
		return err;
	region_remove(&pages->region);
	gpu_await(pages->region.far);
	object->addition = NULL;
	free(pages);
	return 0;
}

/* Nobody learns the key of this region, so only the indirect key's rights count. */
static int hold_pages(struct mr *mr, struct span span, uint64_t length, struct key_piece *pieces)
{
	struct pages *pages = malloc(sizeof(*pages));

	if (!pages)
		return ENOMEM;
	*pages = (struct pages){ .addition.stop = stop_pages,
				 .region = { .access = span.region->access,
					     .pd = mr->region.pd,
					     .base = (uintptr_t)span.address,
					     .length = length,
					     .table = mr->region.table } };

	/* The umem outlasts the key. */
	pages->region.far = span.region->far;
	pages->region.backing = span.region->far ? span.region->backing : NULL;

	int err = pages->region.far ? 0 : pin_new(&pages->region);

	if (!err && (err = region_add(&pages->region)))
		pin_free(pages->region.pin);
	if (err) {
		free(pages);
		return err;
	}
	mr->object.addition = &pages->addition;
	for (uint64_t at = 0; at < length; at += 1ULL << LOG_LONGEST_PIECE)
		*pieces++ = (struct key_piece){ .iova = at,
						.length = (uint32_t)MIN(length - at,
									1ULL << LOG_LONGEST_PIECE),
						.key = pages->region.key };
	return 0;
}

static int read_pages(struct command *command, struct mr *mr, struct key_piece *pieces)
{
	struct umem_part part = { .what = "mkey_umem_id",
				  .umem = get(command->in, IN_MKEY_UMEM),
				  .offset = field_get(command->in, IN_MKEY_UMEM_OFFSET),
				  .size = field_get(command->in + HEADER_BYTES, MKC_LENGTH) };
	struct object *umem;
	struct span span;
	int status = find_memory(command, part, &umem, &span);

	if (status)
		return status;
	if (!part.size)
		return bad_parameter(command, "its len is 0");
	object_depend(&mr->object, umem);
	return status_of_errno(hold_pages(mr, span, part.size, pieces));
}

static int lay_out(struct command *command, struct mr *mr, enum mode mode, uint32_t count)
{
	const uint8_t *mkc = command->in + HEADER_BYTES;
	struct key_piece *pieces = calloc(MAX(count, 1), sizeof(*pieces));
	struct wqe_layout layout = { .key = mr->region.key,
				     .changes = LAYOUT_ALL &
						~(get(mkc, MKC_FREE) ? LAYOUT_VALIDATE : 0),
				     .access = access_of(mkc),
				     .count = count,
				     .iova = field_get(mkc, MKC_START),
				     .length = field_get(mkc, MKC_LENGTH) };

	if (!pieces)
		return STATUS_LIMIT_EXCEEDED;

	int status = mode == MODE_PAGES ? read_pages(command, mr, pieces)
					: read_list(command, mode == MODE_EVEN_LIST, pieces, count);

	if (!status)
		status = status_of_errno(mr_set_layout(mr, &layout, pieces));
	free(pieces);
	return status;
}

int create_mkey(struct command *command)
{
	const uint8_t *mkc = command->in + HEADER_BYTES;
	uint32_t mode = get(mkc, MKC_MODE_HIGH) << 2 | get(mkc, MKC_MODE_LOW);
	uint64_t count = get(command->in, IN_MKEY_PIECES), room = get(mkc, MKC_MOST_PIECES);
	struct pd *pd;
	int status = check_context(command, mkc, mode) ?: find_pd(command, get(mkc, MKC_PD), &pd);

	if (status)
		return status;
	if (mode == MODE_PAGES)
		room = count =
			((field_get(mkc, MKC_LENGTH) ?: 1) - 1) / (1ULL << LOG_LONGEST_PIECE) + 1;
	room = MAX(room, count);
	if (room > MAX_KEY_PIECES)
		return bad_parameter(command,
				     "it needs %" PRIu64 " entries, and a key has at most %d", room,
				     MAX_KEY_PIECES);

	struct mr *mr = mr_create_indirect(devx_builder(command->context), pd, (uint32_t)room,
					   (uint8_t)get(mkc, MKC_TAG));

	if (!mr)
		return status_of_errno(errno);
	command->object = &mr->object;
	memcpy(kept_context(command), mkc, MKC_BYTES);
	return lay_out(command, mr, mode, (uint32_t)count);
}

int query_mkey(struct command *command)
{
	struct region *region = &container_of(command->object, struct mr, object)->region;
	uint8_t *mkc = command->out + HEADER_BYTES;

	memcpy(mkc, kept_context(command), MKC_BYTES);
	lock_take(&region->lock, RANK_REGION);
	field_set(mkc, MKC_FREE, !region->valid);
	field_set(mkc, MKC_TAG, region->key & KEY_TAG_MASK);
	field_set(mkc, MKC_START, region->iova);
	field_set(mkc, MKC_LENGTH, region->length);
	field_set(mkc, MKC_LOCAL_WRITE, !!(region->access & IBV_ACCESS_LOCAL_WRITE));
	field_set(mkc, MKC_REMOTE_READ, !!(region->access & IBV_ACCESS_REMOTE_READ));
	field_set(mkc, MKC_REMOTE_WRITE, !!(region->access & IBV_ACCESS_REMOTE_WRITE));
	field_set(mkc, MKC_REMOTE_ATOMIC, !!(region->access & IBV_ACCESS_REMOTE_ATOMIC));
	lock_release(&region->lock, RANK_REGION);
	return STATUS_OK;
}
