/* Junk in failed completions. */
#include "check/completions.h"

#include <string.h>

#include "base/log.h"
#include "objects/providers/provider.h"

/* After an error, ibv_poll_cq(3) promises only wr_id, status, qp_num and vendor_err. */
void completion_spoil(struct ibv_wc *wc)
{
	struct ibv_wc junk;

	if (!strict)
		return;
	memset(&junk, JUNK_BYTE, sizeof(junk));
	junk.wr_id = wc->wr_id;
	junk.status = wc->status;
	junk.qp_num = wc->qp_num;
	junk.vendor_err = wc->vendor_err;
	/* Programs tell receives from sends by this bit. */
	junk.opcode = (junk.opcode & ~IBV_WC_RECV) | (~wc->opcode & IBV_WC_RECV);
	*wc = junk;
}

void completion_show(struct ibv_wc *to, const struct ibv_wc *from)
{
	if (provider_is_known()) {
		provider_write_wc(to, from);
		return;
	}
	*to = *from;
	if (to->status)
		completion_spoil(to);
}
