/* Finds batches that are not ended, and reads of fields that a card leaves undefined. */
#include "verbs/poll_checks.h"

#include "check/completions.h"
#include "objects/providers/provider.h"

#define JUNK (JUNK_BYTE * 0x01010101U)

/* A provider holds the CQ's spin lock for the whole batch, so the next poll would wait for ever. */
int poll_check_no_batch(struct verbs_cq *cq, const char *verb)
{
	if (!batch_is_open_here(&cq->batch_lock))
		return 0;
	return misuse(EDEADLK, "%s: %s follows a successful ibv_start_poll without ibv_end_poll",
		      OBJECT_TEXT(&cq->own.object), verb);
}

int poll_check_batch(struct verbs_cq *cq, const char *verb)
{
	if (lock_is_held(&cq->batch_lock))
		return 0;
	return misuse(EINVAL, "%s: %s follows no successful ibv_start_poll",
		      OBJECT_TEXT(&cq->own.object), verb);
}

/* ibv_poll_cq() cannot tell which fields a program reads, but an extended CQ can. */
static void check_valid(struct ibv_cq_ex *ex, const char *name, enum wc_field field)
{
	if (ex->status != IBV_WC_SUCCESS && !(provider()->completions[WC_FAILED].written & field))
		forgiven("%s: the %s of a failed completion was read, which holds junk",
			 OBJECT_TEXT(&to_verbs_cq(ex)->own.object), name);
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *ex)
{
	check_valid(ex, "opcode", WC_OPCODE);
	return to_verbs_cq(ex)->current.wc.opcode;
}

static uint32_t read_byte_len(struct ibv_cq_ex *ex)
{
	check_valid(ex, "byte_len", WC_BYTE_LEN);
	return to_verbs_cq(ex)->current.wc.byte_len;
}

/* A provider has no reader for such a field, so the program would call a null pointer. */
static uint32_t read_unasked(struct ibv_cq_ex *ex, const char *name, uint32_t value)
{
	return misuse(true, "%s: %s is read, but wc_flags did not ask for it",
		      OBJECT_TEXT(&to_verbs_cq(ex)->own.object), name)
		       ? JUNK
		       : value;
}

#define UNASKED(type, field)                                                              \
	static type unasked_##field(struct ibv_cq_ex *ex)                                 \
	{                                                                                 \
		return (type)read_unasked(ex, #field, to_verbs_cq(ex)->current.wc.field); \
	}

UNASKED(uint32_t, byte_len)
UNASKED(__be32, imm_data)
UNASKED(uint32_t, qp_num)
UNASKED(uint32_t, src_qp)
UNASKED(uint32_t, slid)
UNASKED(uint8_t, sl)
UNASKED(uint8_t, dlid_path_bits)

void poll_guard_readers(struct ibv_cq_ex *cq, uint64_t wc_flags)
{
	if (checking) {
		cq->read_opcode = read_opcode;
		cq->read_byte_len = read_byte_len;
	}
	if (!(wc_flags & IBV_WC_EX_WITH_BYTE_LEN))
		cq->read_byte_len = unasked_byte_len;
	if (!(wc_flags & IBV_WC_EX_WITH_IMM))
		cq->read_imm_data = unasked_imm_data;
	if (!(wc_flags & IBV_WC_EX_WITH_QP_NUM))
		cq->read_qp_num = unasked_qp_num;
	if (!(wc_flags & IBV_WC_EX_WITH_SRC_QP))
		cq->read_src_qp = unasked_src_qp;
	if (!(wc_flags & IBV_WC_EX_WITH_SLID))
		cq->read_slid = unasked_slid;
	if (!(wc_flags & IBV_WC_EX_WITH_SL))
		cq->read_sl = unasked_sl;
	if (!(wc_flags & IBV_WC_EX_WITH_DLID_PATH_BITS))
		cq->read_dlid_path_bits = unasked_dlid_path_bits;
}
