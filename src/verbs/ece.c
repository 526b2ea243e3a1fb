/*
 * Enhanced connection establishment: two QPs agree on options of their vendor's. urnic defines no
 * option yet, so they agree on none.
 */
#include "base/identity.h"
#include "verbs/handles.h"

EXPORT int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	int err = context_check_present(to_context(qp->context));

	if (err)
		return verb_result(err);
	/* librdmacm asks this of every QP, and does without. So --explain says nothing. */
	if (!device_limit(LIMIT_ECE))
		return verb_result(EOPNOTSUPP);
	*ece = (struct ibv_ece){ .vendor_id = VENDOR_ID };
	return 0;
}

EXPORT int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	if (device_limit(LIMIT_ECE) && ece->vendor_id != VENDOR_ID)
		return verb_result(refuse(
			EINVAL,
			"QP %#x: set_ece refused: the options are those of vendor %#x, and the device's is %#x",
			qp->qp_num, ece->vendor_id, VENDOR_ID));
	if (device_limit(LIMIT_ECE) && ece->comp_mask)
		return verb_result(
			refuse(EINVAL, "QP %#x: ECE refused: unknown comp_mask", qp->qp_num));
	return ibv_query_ece(qp, ece);
}
