/* The kinds of QP, and the one table of what they differ in. */
#pragma once

#include "queue/wqe.h"
#include "wire/opcode.h"

enum qp_kind {
	/* These are reliable. */
	QP_RC,
	QP_XRC_SEND,
	QP_DC_INITIATOR, /* see engine/dc_state.h */
	QP_DC_RESPONDER, /* a part of a target, which no program sees */
	QP_XRC_RECV,	 /* see engine/xrc_responder.h */

	QP_DC_TARGET, /* only hands its packets to its responders */
	QP_UC,
	QP_UD,

	/* These carry Ethernet frames. */
	QP_RAW,
	QP_WORK_QUEUE, /* only receives, what an RSS QP hands it */
	QP_RSS,	       /* has no queues, and spreads its frames over work queues */

	QP_KINDS,
};

struct qp_kind_traits {
	uint8_t service; /* enum service, which its opcodes begin with */
	uint32_t ops;	 /* a bit for each enum wqe_op that it can send */
	/* IBV_QP_ flags. A transition neither needs nor allows others, and passes over `ignored`.
	 */
	unsigned int attributes, ignored;
};

extern const struct qp_kind_traits qp_kinds[QP_KINDS];

static inline bool kind_is_reliable(enum qp_kind kind)
{
	return kind <= QP_XRC_RECV;
}

static inline bool kind_is_dc(enum qp_kind kind)
{
	return qp_kinds[kind].service == SERVICE_DC;
}

/* Whether it has no receives, and no CQ for them. */
static inline bool kind_only_sends(enum qp_kind kind)
{
	return kind == QP_XRC_SEND || kind == QP_DC_INITIATOR;
}

static inline bool kind_has_frames(enum qp_kind kind)
{
	return kind >= QP_RAW;
}
