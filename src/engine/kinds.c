/* The traits of each kind of QP. */
#include "engine/kinds.h"

#define UD_OPS                                                                              \
	(1 << WQE_SEND | 1 << WQE_SEND_IMM | 1 << WQE_NOP | 1 << WQE_DUMP | 1 << WQE_COPY | \
	 1 << WQE_WAIT)
#define UC_OPS                                                                                \
	(UD_OPS | 1 << WQE_WRITE | 1 << WQE_WRITE_IMM | 1 << WQE_BIND | 1 << WQE_INVALIDATE | \
	 1 << WQE_REGISTER | 1 << WQE_LAYOUT)
#define RC_OPS ((1 << WQE_TSO) - 1)

#define XRC_OPS (RC_OPS & ~(1 << WQE_ATOMIC_WRITE | 1 << WQE_FLUSH))

#define FRAME_ATTRIBUTES \
	(IBV_QP_PORT | IBV_QP_CUR_STATE | IBV_QP_RATE_LIMIT | IBV_QP_EN_SQD_ASYNC_NOTIFY)
#define COMMON_ATTRIBUTES (FRAME_ATTRIBUTES | IBV_QP_PKEY_INDEX | IBV_QP_SQ_PSN)
#define UC_ATTRIBUTES                                                                        \
	(COMMON_ATTRIBUTES | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_ACCESS_FLAGS | \
	 IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
/* What a reliable QP has for either of its halves. */
#define SENDING (IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY)
#define RECEIVING (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RELIABLE_ATTRIBUTES (UC_ATTRIBUTES | IBV_QP_TIMEOUT)

const struct qp_kind_traits qp_kinds[QP_KINDS] = {
	[QP_RC] = { .service = SERVICE_RC,
		    .ops = RC_OPS,
		    .attributes = RELIABLE_ATTRIBUTES | SENDING | RECEIVING },
	/* As in Linux, each end of XRC takes the other's attributes too, and ignores them. */
	[QP_XRC_SEND] = { .service = SERVICE_XRC,
			  .ops = XRC_OPS,
			  .attributes = RELIABLE_ATTRIBUTES | SENDING,
			  .ignored = RECEIVING },
	[QP_XRC_RECV] = { .service = SERVICE_XRC,
			  .attributes = RELIABLE_ATTRIBUTES | RECEIVING,
			  .ignored = SENDING },
	/* Programs give both an address vector without a destination. */
	[QP_DC_INITIATOR] = { .service = SERVICE_DC,
			      .ops = XRC_OPS & ~(1 << WQE_BIND),
			      .attributes = COMMON_ATTRIBUTES | IBV_QP_PATH_MTU | IBV_QP_TIMEOUT |
					    SENDING,
			      .ignored = IBV_QP_AV | RECEIVING },
	[QP_DC_RESPONDER] = { .service = SERVICE_DC },
	[QP_DC_TARGET] = { .service = SERVICE_DC,
			   .attributes = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS |
					 IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER,
			   .ignored = IBV_QP_AV },
	[QP_UC] = { .service = SERVICE_UC, .ops = UC_OPS, .attributes = UC_ATTRIBUTES },
	[QP_UD] = { .service = SERVICE_UD,
		    .ops = UD_OPS | 1 << WQE_TSO,
		    .attributes = COMMON_ATTRIBUTES | IBV_QP_QKEY },
	[QP_RAW] = { .service = SERVICE_RAW,
		     .ops = 1 << WQE_SEND | 1 << WQE_TSO,
		     .attributes = FRAME_ATTRIBUTES },
	[QP_WORK_QUEUE] = { .service = SERVICE_RAW, .attributes = FRAME_ATTRIBUTES },
	[QP_RSS] = { .service = SERVICE_RAW },
};
