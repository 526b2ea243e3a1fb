/* XRC domains, and the receive QPs and SRQs in them. abi/xrc_target.h says how they are shared. */
#include "verbs/xrc.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "device/xrc.h"
#include "verbs/limits.h"
#include "verbs/ops.h"
#include "verbs/qp.h"

struct xrcd {
	struct ibv_xrcd ibv;
	struct object object;
	uint32_t number; /* the same in every process; 0 until it is open */
	/* One of these holds its file, so that no other file gets that inode. */
	int path_fd;
	void *mapping;
	struct lane *lane; /* that holds the domain, and all that is in it */
};

#define to_xrcd(handle) container_of(handle, struct xrcd, ibv)

int xrc_check_card(const char *verb)
{
	return device_limit(LIMIT_FLAGS) & IBV_DEVICE_XRC
		       ? 0
		       : refuse_lacking(verb, "XRC", LIMIT_FLAGS);
}

/*
 * An O_PATH descriptor can be had of any file, however the program opened it, and closing one
 * leaves the program's locks alone. Without /proc, a mapping does for a file that can be read.
 */
static int hold_file(struct xrcd *xrcd, int fd)
{
	struct context *context = xrcd->object.context;
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	lock_take(&context->lock, RANK_OBJECTS);
	bool held = fd_keep(&xrcd->path_fd, sys_open(path, O_PATH)) ||
		    fd_keep(&xrcd->path_fd,
			    (int)syscall(SYS_open_tree, fd, "", AT_EMPTY_PATH | O_CLOEXEC));
	int err = errno;
	lock_release(&context->lock, RANK_OBJECTS);
	if (held)
		return 0;

	long page = syscall(SYS_mmap, NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);

	if (page == -1)
		return refuse(err, "open_xrcd failed: cannot hold its file: %s",
			      strerrordesc_np(err));
	xrcd->mapping = (void *)page;
	return 0;
}

static void release_file(struct xrcd *xrcd)
{
	struct context *context = xrcd->object.context;

	lock_take(&context->lock, RANK_OBJECTS);
	fd_drop(&xrcd->path_fd);
	lock_release(&context->lock, RANK_OBJECTS);
	sys_unmap(xrcd->mapping, 1);
}

static int destroy_xrcd(struct object *object)
{
	struct xrcd *xrcd = container_of(object, struct xrcd, object);
	int err = object_check_unused(object);

	if (err)
		return err;
	if (xrcd->number)
		lane_close_domain(xrcd->lane, xrcd->number);
	if (xrcd->lane)
		card_leave(xrcd->lane);
	release_file(xrcd);
	object_free(object);
	return 0;
}

static int describe_request(const struct ibv_xrcd_init_attr *attr, struct message_xrc *request)
{
	struct stat file;

	if (attr->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED)
		return refuse(EOPNOTSUPP, "open_xrcd refused: unknown comp_mask");
	if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return refuse(
			EINVAL,
			"open_xrcd refused: its comp_mask must have both the descriptor and the flags");
	*request = (struct message_xrc){ .open_flags = O_CREAT };
	if (attr->fd == -1)
		return 0;
	if (syscall(SYS_fstat, attr->fd, &file))
		return refuse(EBADF, "open_xrcd refused: descriptor %d is not open", attr->fd);
	*request = (struct message_xrc){ .open_flags = (uint32_t)attr->oflags,
					 .file_system = file.st_dev,
					 .inode = file.st_ino };
	return 0;
}

static int open_domain(struct xrcd *xrcd, struct message_xrc *request)
{
	xrcd->lane = card_join(device_of(xrcd->ibv.context), xrc_lanes());
	if (!xrcd->lane)
		return errno;

	int err = lane_open_domain(xrcd->lane, request);

	if (err == EAGAIN)
		return refuse(
			err,
			"open_xrcd refused: the file has no domain, and the flags lack O_CREAT");
	if (err == EINVAL)
		return refuse(
			err, "open_xrcd refused: the file has a domain, and the flags have O_EXCL");
	if (err)
		return refuse(err, "open_xrcd failed: %s", strerrordesc_np(err));
	xrcd->number = request->domain;
	return 0;
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct message_xrc request;
	int err = xrc_check_card("open_xrcd") ?: describe_request(attr, &request);
	struct xrcd *xrcd =
		err ? null_with(err) : OBJECT_NEW(context, OBJECT_XRCD, struct xrcd, destroy_xrcd);

	if (!xrcd)
		return NULL;
	xrcd->ibv.context = context;
	xrcd->path_fd = -1;
	err = attr->fd == -1 ? 0 : hold_file(xrcd, attr->fd);
	if (!err)
		err = open_domain(xrcd, &request);
	if (!err)
		return &xrcd->ibv;
	destroy_xrcd(&xrcd->object);
	return null_with(err);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return verb_result(object_destroy(&to_xrcd(xrcd)->object));
}

static int check_domain(const char *verb, const struct ibv_context *context, struct ibv_xrcd *xrcd)
{
	int err = xrc_check_card(verb);

	if (err)
		return err;
	if (!xrcd || xrcd->context != context)
		return refuse(EINVAL, "%s refused: it needs an XRC domain of its context", verb);
	if (lane_is_dead(to_xrcd(xrcd)->lane))
		return refuse(
			EIO,
			"%s refused: the device has failed, or the XRC domain is the parent process's",
			verb);
	return 0;
}

static void raise_event(struct xrc_handle *handle, enum ibv_event_type type,
			struct wakeups *wakeups)
{
	qp_raise(container_of(handle, struct verbs_qp, target), type, wakeups);
}

static int hold_target(struct verbs_qp *qp, struct xrcd *xrcd, uint32_t qpn, bool create)
{
	qp->lane = xrcd->lane;
	qp->target =
		(struct xrc_handle){ .raise = raise_event, .domain = xrcd->number, .target = qpn };

	int err = lane_open_target(qp->lane, &qp->target, create);

	if (!err) {
		qp->ibv.qp_num = qp->engine.who.qpn = qp->target.target;
		return 0;
	}
	if (err == EINVAL)
		return refuse(err, "open_qp refused: the XRC domain has no receive QP %#x", qpn);
	return refuse(err, "new XRC receive QP refused: %s",
		      err == ENOMEM ? "the host has no number left" : strerrordesc_np(err));
}

static struct ibv_qp *new_handle(struct xrcd *xrcd, void *qp_context, uint32_t qpn, bool create)
{
	struct ibv_qp_init_attr_ex bare = { qp_context, .qp_type = IBV_QPT_XRC_RECV };
	struct verbs_qp *qp = qp_new(xrcd->ibv.context, &bare, QP_XRC_RECV);

	if (!qp)
		return NULL;

	int err = hold_target(qp, xrcd, qpn, create);

	if (err) {
		qp->object.destroy(&qp->object);
		return null_with(err);
	}
	qp->xrcd = xrcd;
	object_use(&xrcd->object);
	object_publish(&qp->object);
	return &qp->ibv;
}

struct ibv_qp *xrc_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_xrcd *xrcd = attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd : NULL;

	if (verb_result(check_domain("create_qp", context, xrcd)))
		return NULL;

	struct ibv_qp *qp = new_handle(to_xrcd(xrcd), attr->qp_context, 0, true);

	/* The QP has no use for a PD, but librdmacm reads it back from here. */
	if (qp && attr->comp_mask & IBV_QP_INIT_ATTR_PD)
		qp->pd = attr->pd;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	uint32_t mask = attr->comp_mask;

	if (verb_result(check_feature("open_qp", "way to open another's QP", LIMIT_IMPORT)))
		return NULL;
	if (mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return refuse_null(EOPNOTSUPP, "open_qp refused: unknown comp_mask");
	if (~mask & (IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE) ||
	    attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse_null(
			EINVAL,
			"open_qp refused: it needs a number, a domain, and the type IBV_QPT_XRC_RECV");
	if (verb_result(check_domain("open_qp", context, attr->xrcd)))
		return NULL;
	return new_handle(to_xrcd(attr->xrcd),
			  mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL, attr->qp_num,
			  false);
}

void xrc_release_qp(struct verbs_qp *qp)
{
	lane_close_target(qp->lane, &qp->target);
	object_release(&qp->xrcd->object);
	qp->xrcd = NULL;
	qp->ibv.pd = NULL;
}

int xrc_check_srq(const struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr)
{
	return check_domain("create_srq", context,
			    attr->comp_mask & IBV_SRQ_INIT_ATTR_XRCD ? attr->xrcd : NULL);
}

int xrc_hold_srq(struct verbs_srq *srq, struct ibv_xrcd *ibv)
{
	struct xrcd *xrcd = to_xrcd(ibv);

	srq->ring.domain = xrcd->number;
	srq->ring.recv_flags = qp_recv_flags();
	if (!qp_key_table(srq->object.context))
		return errno;

	/* Another process may connect the receive QPs, so the peers are not known here. */
	int err = card_open_all_senders() ?: srq_join_domain(&srq->place, &srq->ring, xrcd->lane);

	if (err)
		return err;
	srq->xrcd = xrcd;
	object_use(&xrcd->object);
	return 0;
}

void xrc_release_srq(struct verbs_srq *srq)
{
	object_release(&srq->xrcd->object);
	srq->xrcd = NULL;
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	if (!to_srq(srq)->xrcd)
		return verb_result(
			refuse(EOPNOTSUPP, "get_srq_num refused: only an XRC SRQ has a number"));
	*number = to_srq(srq)->ring.number;
	return 0;
}

void xrc_set_ops(struct verbs_context *verbs)
{
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
	verbs->open_qp = open_qp;
	verbs->get_srq_num = get_srq_num;
}
