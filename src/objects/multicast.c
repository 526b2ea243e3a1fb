/* Attaches and detaches QPs, within the card's limit for the whole process. */
#include "objects/multicast.h"

#include <stdlib.h>

#include "device/groups.h"

static uint32_t attachment_count;

static int check_attach(const struct qp_object *qp, const struct in6_addr *group)
{
	int err = context_check_open(qp->object.context) ?: injected_failure(TARGET_ATTACH_MCAST);

	if (err || (err = check_feature("attach_mcast", "multicast", LIMIT_GROUPS)))
		return err;
	if (kind_has_frames(qp->kind))
		return refuse(
			EOPNOTSUPP,
			"attach_mcast refused: a raw packet QP joins a group by ibv_create_flow()");
	if (qp->kind != QP_UD || !gid_is_multicast(group))
		return refuse(EINVAL,
			      "QP %#x: attach_mcast refused: it needs a UD QP and a multicast GID",
			      qp->object.number);
	return 0;
}

int multicast_attach(struct qp_object *qp, const struct in6_addr *group)
{
	int err = check_attach(qp, group);

	if (err)
		return err;

	uint64_t most = device_limit(LIMIT_GROUPS) * device_limit(LIMIT_GROUP_QPS);
	struct attachment *attachment =
		atomic_add(&attachment_count, 1) <= most ? malloc(sizeof(*attachment)) : NULL;

	if (attachment)
		*attachment = (struct attachment){ .group = *group,
						   .qp = &qp->engine,
						   .block_own = qp->blocks_own_multicast };
	err = attachment
		      ? group_attach(qp->lane, attachment)
		      : refuse(ENOMEM, "attach_mcast refused: no memory, or too many attachments");
	if (!err) {
		atomic_add(&qp->groups, 1);
		return 0;
	}
	free(attachment);
	atomic_add(&attachment_count, -1);
	return err == EEXIST ? 0 : err;
}

/* A NULL `group` stands for any. */
static bool detach(struct qp_object *qp, const struct in6_addr *group)
{
	struct attachment *attachment =
		load_relaxed(&qp->groups) ? group_detach(qp->lane, &qp->engine, group) : NULL;

	if (!attachment)
		return false;
	free(attachment);
	atomic_add(&qp->groups, -1);
	atomic_add(&attachment_count, -1);
	return true;
}

int multicast_detach(struct qp_object *qp, const struct in6_addr *group)
{
	if (reentered())
		return 0;
	/* libibverbs excuses its EIO just as it does that of a destruction. */
	if (load_acquire(&qp->object.context->listener.removed))
		return destroys_after_removal ? 0 : context_check_present(qp->object.context);
	if (detach(qp, group))
		return 0;
	return refuse(EINVAL, "QP %#x: detach_mcast refused: it is not attached to %s",
		      qp->object.number, gid_text(group));
}

int multicast_leave_all(struct qp_object *qp)
{
	const struct context *context = qp->object.context;

	while ((context->closing || load_acquire(&context->listener.removed)) && detach(qp, NULL))
		;
	return qp->groups
		       ? refuse(EBUSY,
				"QP %#x: destroy_qp refused: it is attached to a multicast group",
				qp->object.number)
		       : 0;
}
