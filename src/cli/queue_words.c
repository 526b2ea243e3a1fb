/* The names of operations and statuses. */
#include "cli/queue_words.h"

#include <inttypes.h>
#include <stdio.h>

#include "queue/cq.h"

const char *request_name(const struct request_facts *request)
{
	static const char *const names[] = {
		[WQE_SEND] = "SEND",
		[WQE_SEND_IMM] = "SEND_WITH_IMM",
		[WQE_SEND_INV] = "SEND_WITH_INV",
		[WQE_WRITE] = "WRITE",
		[WQE_WRITE_IMM] = "WRITE_WITH_IMM",
		[WQE_READ] = "READ",
		[WQE_COMPARE_SWAP] = "CMP_AND_SWP",
		[WQE_FETCH_ADD] = "FETCH_AND_ADD",
		[WQE_ATOMIC_WRITE] = "ATOMIC_WRITE",
		[WQE_FLUSH] = "FLUSH",
		[WQE_BIND] = "BIND_MW",
		[WQE_INVALIDATE] = "LOCAL_INV",
		[WQE_REGISTER] = "REG_MR",
		[WQE_NOP] = "NOP",
		[WQE_DUMP] = "DUMP",
		[WQE_COPY] = "MEMCPY",
		[WQE_LAYOUT] = "UMR",
		[WQE_WAIT] = "WAIT",
		[WQE_TSO] = "TSO",
	};

	return request->op < ARRAY_SIZE(names) && names[request->op] ? names[request->op]
								     : "request";
}

const char *request_format(const struct request_facts *request, char text[REQUEST_TEXT_SIZE])
{
	snprintf(text, REQUEST_TEXT_SIZE, "%s of %u byte%s (wr_id %#" PRIx64 ")",
		 request_name(request), request->length, request->length == 1 ? "" : "s",
		 request->wr_id);
	return text;
}

const char *status_name(uint8_t status)
{
#define NAMED(name) [IBV_WC_##name] = "IBV_WC_" #name
	static const char *const names[] = {
		NAMED(LOC_LEN_ERR),    NAMED(LOC_QP_OP_ERR),   NAMED(LOC_PROT_ERR),
		NAMED(WR_FLUSH_ERR),   NAMED(MW_BIND_ERR),     NAMED(BAD_RESP_ERR),
		NAMED(LOC_ACCESS_ERR), NAMED(REM_INV_REQ_ERR), NAMED(REM_ACCESS_ERR),
		NAMED(REM_OP_ERR),     NAMED(RETRY_EXC_ERR),   NAMED(RNR_RETRY_EXC_ERR),
		NAMED(REM_ABORT_ERR),  NAMED(FATAL_ERR),       NAMED(RESP_TIMEOUT_ERR),
		NAMED(GENERAL_ERR),    NAMED(TM_ERR),	       NAMED(TM_RNDV_INCOMPLETE),
	};
#undef NAMED

	return status < ARRAY_SIZE(names) && names[status] ? names[status] : "an error";
}

const char *arm_name(const struct cq_facts *cq)
{
	return cq->arm == CQ_ARMED ? "yes" : cq->arm ? "solicited" : "no";
}
