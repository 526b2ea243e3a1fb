/* Builds the WQEs of a rendezvous. */
#include "queue/rendezvous.h"

#include <string.h>

static struct send_wqe *post(struct work_queue *sq, enum wqe_op op, uint8_t flags, uint32_t length)
{
	struct send_wqe *wqe = wq_at(sq, sq->head++);

	*wqe = (struct send_wqe){ .op = op,
				  .flags = flags | WQE_RENDEZVOUS | WQE_SIGNALLED,
				  .length = length };
	return wqe;
}

void rendezvous_post(struct work_queue *sq, const struct tag_entry *entry,
		     struct tag_headers headers)
{
	invariant(rendezvous_fits(sq));

	struct send_wqe *read = post(sq, WQE_READ, 0, be32toh(headers.data.len));
	struct send_wqe *fin = post(sq, WQE_SEND, WQE_FENCE | WQE_INLINE, sizeof(headers));

	read->wr_id = entry->wr_id;
	read->num_sge = 1;
	read->sge[0] = (struct ibv_sge){ entry->sge.addr, read->length, entry->sge.lkey };
	read->remote.va = be64toh(headers.data.va);
	read->remote.rkey = be32toh(headers.data.rkey);
	headers.tag.opcode = IBV_TMH_FIN;
	memcpy(fin->sge, &headers, sizeof(headers));
}
