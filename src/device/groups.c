/* A lane joins a group with its first QP there, and leaves it with the last. */
#include "device/groups.h"

#include "base/log.h"
#include "client/session.h"
#include "device/sockets.h"
#include "link/udp/socket.h"

/* A NULL `qp` or `group` stands for any. */
static struct attachment *find(struct lane *lane, const struct qp *qp, const struct in6_addr *group)
{
	list_for_each(attachment, &lane->engine.attachments, struct attachment, node)
		if ((!qp || attachment->qp == qp) &&
		    (!group || gid_equal(&attachment->group, group)))
			return attachment;
	return NULL;
}

static int tell_agent(const struct lane *lane, enum message_type type, const struct in6_addr *group)
{
	struct message message = { .type = type,
				   .lane = { .lane_id = lane->engine.lane_id, .group = *group } };

	return lane->dead ? EIO : session_call(&message, NULL);
}

static void leave(struct lane *lane, const struct in6_addr *group)
{
	lane_remove_sockets(lane, SOCKET_UDP, group);
	tell_agent(lane, MESSAGE_LEAVE, group);
}

static int join(struct lane *lane, const struct in6_addr *group)
{
	const struct settings *settings = settings_get();
	int err = tell_agent(lane, MESSAGE_JOIN, group);

	for (uint32_t i = 0; i < settings->netdev_count && !in_subnet() && !err; i++) {
		int fd = udp_socket_group(group, if_nametoindex(settings->netdevs[i]));

		if (fd >= 0 && settings->raw)
			udp_socket_deafen(fd, true);
		err = fd < 0 ? errno
			     : lane_add_socket(lane,
					       (struct lane_socket){ fd, SOCKET_UDP, *group });
	}
	if (!err)
		return 0;
	leave(lane, group);
	return refuse(err, "attach_mcast refused: cannot join %s: %s", gid_text(group),
		      strerrordesc_np(err));
}

int group_attach(struct lane *lane, struct attachment *attachment)
{
	int err = 0;

	lane_lock(lane);
	lane_drain(lane);
	if (find(lane, attachment->qp, &attachment->group))
		err = EEXIST;
	else if (!find(lane, NULL, &attachment->group))
		err = join(lane, &attachment->group);
	if (!err)
		list_append(&lane->engine.attachments, &attachment->node);
	lane_unlock(lane);
	return err;
}

struct attachment *group_detach(struct lane *lane, const struct qp *qp,
				const struct in6_addr *group)
{
	lane_lock(lane);
	lane_drain(lane);
	struct attachment *attachment = find(lane, qp, group);
	if (attachment) {
		list_remove(&attachment->node);
		if (!find(lane, NULL, &attachment->group))
			leave(lane, &attachment->group);
	}
	lane_unlock(lane);
	return attachment;
}
