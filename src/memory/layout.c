/* Finds the piece of an indirect key in which a byte lies. */
#include "memory/layout.h"

#include "base/invariant.h"

void layout_set(struct layout *layout, const struct key_piece *pieces, uint32_t count,
		uint32_t rounds)
{
	invariant(count <= layout->capacity);
	layout->count = 0;
	layout->nesting = NESTING_UNKNOWN;
	layout->round_size = 0;
	layout->rounds = MAX(rounds, 1);
	for (const struct key_piece *piece = pieces; piece < pieces + count; piece++) {
		uint32_t length = rounds ? piece->bytes : piece->length;

		if (length)
			layout->pieces[layout->count++] =
				(struct placed_piece){ .start = layout->round_size,
						       .iova = piece->iova,
						       .length = length,
						       .stride = rounds ? piece->stride : 0,
						       .key = piece->key };
		layout->round_size += length;
	}
}

bool layout_covers(const struct layout *layout, uint64_t at, uint64_t length)
{
	/* An interleaved round is below 4 GiB, so this does not overflow. */
	uint64_t size = layout->round_size * layout->rounds;

	return length <= size && at <= size - length;
}

struct ibv_sge layout_find(const struct layout *layout, uint64_t at)
{
	uint64_t round = at / layout->round_size, offset = at % layout->round_size;
	uint32_t low = 0;

	for (uint32_t high = layout->count; high - low > 1;) {
		uint32_t middle = (low + high) / 2;

		if (layout->pieces[middle].start <= offset)
			low = middle;
		else
			high = middle;
	}

	const struct placed_piece *piece = &layout->pieces[low];

	offset -= piece->start;
	return (struct ibv_sge){ .addr = piece->iova + round * piece->stride + offset,
				 .length = piece->length - (uint32_t)offset,
				 .lkey = piece->key };
}
