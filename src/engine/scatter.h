/* Scatter lists as one range of bytes. Each function returns false as in memory/keys.h. */
#pragma once

#include "link/link.h"
#include "memory/keys.h"

struct sge_list {
	const struct accessor *by;
	const char *what; /* for explanations: "send", "receive" */
	const struct ibv_sge *sge;
	uint32_t count;
};

/* The part of a range of a list that lies in one entry. */
struct piece {
	struct access access;
	uint32_t done; /* how many bytes of the range come before it */
	const struct ibv_sge *next;
	uint32_t offset; /* of the rest of the range, from the start of `next` */
};

/* Moves on to the next piece that is not empty. Returns false after `length` bytes. */
static inline bool piece_next(struct piece *piece, uint32_t length)
{
	piece->done += (uint32_t)piece->access.length;
	if (piece->done == length)
		return false;
	for (; piece->offset >= piece->next->length; piece->next++)
		piece->offset -= piece->next->length;

	const struct ibv_sge *sge = piece->next++;

	piece->access.key = sge->lkey;
	piece->access.iova = sge->addr + piece->offset;
	piece->access.length = MIN(sge->length - piece->offset, length - piece->done);
	piece->offset = 0;
	return true;
}

static inline struct piece piece_before(const struct sge_list *list, uint32_t right,
					uint32_t offset)
{
	return (struct piece){ .access = { .by = list->by, .what = list->what, .right = right },
			       .next = list->sge,
			       .offset = offset };
}

/* For `length` bytes at `offset`, a range that lies within the list. */
#define for_each_piece(name, list, right, offset, length) \
	for (struct piece name = piece_before(list, right, offset); piece_next(&(name), length);)

/* Checks the key of each of a send's entries, and moves no byte. */
bool wqe_check_readable(const struct accessor *by, const struct send_wqe *wqe);
/* Writes `length` bytes at `offset`, a range that lies within the list. */
bool sge_scatter(const struct sge_list *list, uint32_t offset, const void *from, uint32_t length,
		 enum copy_mode mode);

/* Reads such a range of a send's data, which may be inline, into a link's buffer. */
bool wqe_gather(const struct accessor *by, const struct send_wqe *wqe, uint32_t offset,
		uint32_t length, const struct tx_buffer *to);

/* The rest of the scatter entry in which `offset` lies. The WQE is not inline, and is longer. */
struct access wqe_source_at(const struct accessor *by, const struct send_wqe *wqe, uint32_t offset);

/*
 * How to copy a received payload. `last` says that it ends its message. Any packet may have some of
 * the last 8 bytes, and a SEND does not say which.
 */
static inline enum copy_mode scatter_mode(const struct packet *packet, bool last)
{
	if (last)
		return COPY_LAST;
	return COPY_ORDERED | (packet->route ? COPY_WARM : COPY_PLAIN);
}
