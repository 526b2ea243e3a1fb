/* Creating and destroying QPs, and their multicast groups. */
#include "verbs/qp.h"

#include <stdlib.h>

#include "device/groups.h"
#include "device/regions.h"
#include "engine/tag_matching.h"
#include "verbs/import.h"
#include "verbs/limits.h"
#include "verbs/ops.h"
#include "verbs/recv.h"
#include "verbs/rss.h"
#include "verbs/send.h"
#include "verbs/xrc.h"

#define KNOWN_MASK                                                                               \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | \
	 IBV_QP_INIT_ATTR_MAX_TSO_HEADER)

/* QP_KINDS for a type that is not supported. */
static enum qp_kind kind_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
		return QP_RC;
	case IBV_QPT_UC:
		return QP_UC;
	case IBV_QPT_UD:
		return QP_UD;
	case IBV_QPT_RAW_PACKET:
		return QP_RAW;
	case IBV_QPT_XRC_SEND:
		return QP_XRC_SEND;
	default:
		return QP_KINDS;
	}
}

static uint32_t attachment_count;
/* libfabric finds the inline limit by making ever larger QPs, which it never uses. */
static bool searches_inline_limit;

void qp_raise(struct verbs_qp *qp, enum ibv_event_type type, struct wakeups *wakeups)
{
	for (int i = 0; i < QP_EVENTS; i++)
		if (qp_event_types[i] == type)
			event_raise(&qp->object.context->async, &qp->events[i], wakeups);
}

static void raise_event(struct qp *engine, enum ibv_event_type type)
{
	qp_raise(container_of(engine, struct verbs_qp, engine), type, engine->engine->wakeups);
}

static int check_capacity(const struct ibv_qp_init_attr_ex *attr)
{
	if (attr->cap.max_inline_data > provider_most_inline(attr) &&
	    load_relaxed(&searches_inline_limit))
		return EINVAL;
	return check_qp_limits(attr);
}

/* Whether this type of QP fills in checksums, and has TSO. */
static bool has_ip_offload(enum ibv_qp_type type)
{
	return type == IBV_QPT_RAW_PACKET ||
	       (type == IBV_QPT_UD && device_limit(LIMIT_FLAGS) & IBV_DEVICE_UD_IP_CSUM);
}

/* A bit for each enum wqe_op. */
static uint16_t ops_of(enum qp_kind kind, enum ibv_qp_type type)
{
	return qp_kinds[kind].ops & ~lacking_ops() & ~(has_ip_offload(type) ? 0 : 1 << WQE_TSO);
}

static int check_send_ops(const struct ibv_qp_init_attr_ex *attr)
{
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
		return 0;
	if (!device_limit(LIMIT_EXTENDED_QPS))
		return refuse_lacking("create_qp", "ibv_wr_*() calls", LIMIT_EXTENDED_QPS);

	uint64_t unknown = attr->send_ops_flags;
	uint16_t lacking = lacking_ops() | provider()->lacking_batch_ops;

	for (int op = 0; op < WQE_OPS; op++) {
		if (unknown & send_ops[op].ex_flag && lacking >> op & 1)
			return refuse_lacking("create_qp", send_ops[op].name, LIMIT_FLAGS);
		if (ops_of(kind_of(attr->qp_type), attr->qp_type) >> op & 1)
			unknown &= ~send_ops[op].ex_flag;
	}
	return unknown ? refuse(EOPNOTSUPP,
				"create_qp refused: this type has no send_ops_flags %#llx",
				(unsigned long long)unknown)
		       : 0;
}

static uint32_t create_flags(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0;
}

static uint16_t max_tso_header(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER ? attr->max_tso_header : 0;
}

static int check_extensions(const struct ibv_qp_init_attr_ex *attr)
{
	bool raw = attr->qp_type == IBV_QPT_RAW_PACKET;

	if (attr->comp_mask & ~KNOWN_MASK)
		return refuse(EOPNOTSUPP, "create_qp refused: comp_mask %#x is not supported",
			      attr->comp_mask & ~KNOWN_MASK);
	if (raw && check_raw_qps("create_qp"))
		return EOPNOTSUPP;
	if (max_tso_header(attr) > (has_ip_offload(attr->qp_type) ? MAX_TSO_HEADER : 0))
		return refuse(
			has_ip_offload(attr->qp_type) ? EINVAL : EOPNOTSUPP,
			"create_qp refused: only the types in tso_caps have TSO, with headers of up to %d bytes",
			MAX_TSO_HEADER);
	if (create_flags(attr) && provider()->lacks_create_flags)
		return refuse_lacking("create_qp", "create_flags", LIMIT_FLAGS);
	if (create_flags(attr) &
	    ~(raw ? IBV_QP_CREATE_CVLAN_STRIPPING : IBV_QP_CREATE_BLOCK_SELF_MCAST_LB))
		return refuse(EOPNOTSUPP, "create_qp refused: create_flags %#x are not supported",
			      attr->create_flags);
	return check_send_ops(attr);
}

static bool matches_tags(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->srq && to_srq(attr->srq)->ring.tags;
}

static int check_create(const struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	if (kind_of(attr->qp_type) == QP_KINDS)
		return refuse(attr->qp_type < IBV_QPT_RC ? EINVAL : EOPNOTSUPP,
			      "create_qp refused: type %d is not supported", attr->qp_type);

	int err = check_extensions(attr);
	if (err)
		return err;
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || !attr->send_cq ||
	    (!attr->recv_cq && attr->qp_type != IBV_QPT_XRC_SEND))
		return refuse(EINVAL,
			      "create_qp refused: it needs a PD, a send CQ and a receive CQ");
	if (context_check_handle(attr->pd->context) ||
	    context_check_handle(attr->send_cq->context) ||
	    (attr->recv_cq && context_check_handle(attr->recv_cq->context)) ||
	    (attr->srq && context_check_handle(attr->srq->context)))
		return EINVAL;
	if (attr->pd->context != context || attr->send_cq->context != context ||
	    (attr->recv_cq && attr->recv_cq->context != context) ||
	    (attr->srq && attr->srq->context != context))
		return refuse(EINVAL,
			      "create_qp refused: its PD, CQs and SRQ are not all of one context");
	if (attr->srq && to_srq(attr->srq)->xrcd)
		return refuse(EINVAL, "create_qp refused: an XRC SRQ belongs to no QP");
	if (matches_tags(attr) && attr->qp_type != IBV_QPT_RC)
		return refuse(EINVAL,
			      "create_qp refused: only an RC QP can use a tag matching SRQ");
	return check_capacity(attr);
}

/* NULL for what has none, such as an XRC receive QP. */
static struct pd *pd_of(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->pd ? to_pd(attr->pd) : NULL;
}

static bool allocate_queues(struct verbs_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct work_queue *sq = &qp->engine.sq, *rq = &qp->engine.rq;
	struct ibv_qp_init_attr_ex asked = { .cap = attr->cap,
					     .qp_type = attr->qp_type,
					     .comp_mask = attr->comp_mask,
					     .srq = attr->srq,
					     .max_tso_header = qp->max_tso_header,
					     .send_ops_flags = qp->send_ops_flags };

	/* A tag matching SRQ takes its QPs' send queues for itself. */
	if (matches_tags(attr))
		asked.cap = (struct ibv_qp_cap){ .max_send_wr = RENDEZVOUS_WQES,
						 .max_send_sge = 1,
						 .max_inline_data = RENDEZVOUS_SIZE };
	if (attr->srq)
		asked.cap.max_recv_wr = asked.cap.max_recv_sge = 0;

	struct qp_shape shape = provider_shape_qp(&asked);

	if (attr->srq || attr->qp_type == IBV_QPT_XRC_SEND)
		shape.cap.max_recv_wr = shape.cap.max_recv_sge = 0;
	qp->cap = shape.cap;
	wq_set_capacity(sq, shape.cap.max_send_wr);
	sq->max_sge = shape.send_sge;
	qp->most_inline = (uint16_t)shape.inline_bytes;
	qp->max_inline = (uint16_t)(wary() && !provider_is_known() ? shape.cap.max_inline_data
								   : shape.inline_bytes);
	qp->inline_room = (uint16_t)MAX(align_up(shape.inline_bytes, sizeof(struct ibv_sge)),
					sq->max_sge * sizeof(struct ibv_sge));
	qp->max_read_sge = (uint8_t)MIN(sq->max_sge, device_limit(LIMIT_READ_SGE));
	sq->stride = (uint32_t)(sizeof(struct send_wqe) + qp->inline_room +
				align_up(qp->max_tso_header, sizeof(uint64_t)));
	if (!attr->srq)
		recv_queue_shape(rq, shape.cap.max_recv_wr, shape.recv_sge);

	size_t recv_size = attr->srq ? to_srq(attr->srq)->ring.queue.stride : queue_size(rq);

	if (!buffer_allocate(&qp->buffer, &qp->object, pd_of(attr), queue_size(sq) + recv_size,
			     shape.pinned))
		return false;
	sq->entries = qp->buffer.memory;
	rq->entries = sq->entries + queue_size(sq);
	qp->engine.srq_copy = (void *)rq->entries;
	return !matches_tags(attr) ||
	       (qp->engine.tagged = qp->tagged = malloc(sizeof(*qp->tagged)));
}

/* An SRQ that has a CQ of its own takes the place of the QP's. May be NULL. */
static struct ibv_cq *receiving_cq(const struct ibv_qp *qp)
{
	return qp->srq && to_srq(qp->srq)->cq ? to_srq(qp->srq)->cq : qp->recv_cq;
}

/* The rules leave it open whether they have IBV_WC_GRH. */
uint8_t qp_recv_flags(void)
{
	bool has_grh = !settings_get()->infiniband &&
		       (provider_is_known() ? provider()->flags_grh_on_connected : strict);

	return has_grh ? IBV_WC_GRH : 0;
}

struct key_table *qp_key_table(struct context *context)
{
	struct key_table *table = regions_table();

	if (!table)
		return null_with(ENOMEM);
	store_relaxed(&table->find_shared, import_find_region);
	regions_join(&context->share);
	return table;
}

static void describe(struct verbs_qp *qp, const struct ibv_qp_init_attr_ex *attr, enum qp_kind kind)
{
	struct pd *pd = pd_of(attr);
	struct qp *engine = &qp->engine;

	qp->ibv = (struct ibv_qp){ &qp->object.context->verbs.context,
				   attr->qp_context,
				   attr->pd,
				   attr->send_cq,
				   attr->recv_cq,
				   attr->srq,
				   object_handle(),
				   0,
				   IBV_QPS_RESET,
				   attr->qp_type,
				   PTHREAD_MUTEX_INITIALIZER,
				   PTHREAD_COND_INITIALIZER,
				   0 };
	qp->ops = matches_tags(attr) ? 0 : ops_of(kind, attr->qp_type);
	qp->max_message = (uint32_t)device_limit(LIMIT_MESSAGE);
	engine->recv_flags = qp_recv_flags();
	qp->checks_atomics = provider()->checks_atomics_at_post;
	qp->always_flags = attr->sq_sig_all ? WQE_SIGNALLED : 0;
	qp->send_flags = WQE_FENCE | WQE_SIGNALLED | WQE_SOLICITED |
			 (has_ip_offload(attr->qp_type) ? WQE_CHECKSUM : 0);
	engine->checks_ip = has_ip_offload(attr->qp_type);
	qp->max_tso_header = max_tso_header(attr);
	qp->block_own_multicast = create_flags(attr) & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	engine->strips_vlan = create_flags(attr) & IBV_QP_CREATE_CVLAN_STRIPPING;
	qp->extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	if (qp->extended) {
		qp->send_ops_flags = attr->send_ops_flags;
		qp->locks_batches = !pd || !pd->td || wary();
		batch_set_qp_ops(&qp->ex);
	}
	for (int i = 0; i < QP_EVENTS; i++)
		event_init(&qp->events[i], qp_event_types[i], &qp->ibv);

	engine->who = (struct accessor){ .table = qp_key_table(qp->object.context),
					 .pd = pd ? pd->protection : NULL };
	engine->kind = kind;
	engine->send_cq = attr->send_cq ? &to_cq(attr->send_cq)->ring.sink : NULL;
	engine->recv_cq = receiving_cq(&qp->ibv) ? &to_cq(receiving_cq(&qp->ibv))->ring.sink : NULL;
	engine->srq = attr->srq ? &to_srq(attr->srq)->ring : NULL;
	engine->raise = raise_event;
}

static bool join_lane(struct verbs_qp *qp)
{
	struct td *td = to_pd(qp->ibv.pd)->td;
	lane_set preferred = cq_lanes(receiving_cq(&qp->ibv)) ?: cq_lanes(qp->ibv.send_cq);

	qp->lane = qp->engine.who.table ? card_add_qp(&qp->engine, device_of(qp->ibv.context),
						      td && td->lanes ? td->lanes : preferred)
					: null_with(ENOMEM);
	if (!qp->lane)
		return false;
	qp->ibv.qp_num = qp_number(&qp->engine);
	cq_add_lane(qp->ibv.send_cq, qp->lane);
	cq_add_lane(receiving_cq(&qp->ibv), qp->lane);
	if (td)
		td->lanes |= lane_as_set(qp->lane);
	return true;
}

static void for_each_dependency(struct ibv_qp *qp, void (*action)(struct object *object))
{
	if (qp->pd)
		action(&to_pd(qp->pd)->object);
	if (qp->send_cq)
		action(&to_cq(qp->send_cq)->object);
	if (qp->recv_cq)
		action(&to_cq(qp->recv_cq)->object);
	if (qp->srq)
		action(&to_srq(qp->srq)->object);
}

static bool detach(struct verbs_qp *qp, const struct in6_addr *group)
{
	struct attachment *attachment = group_detach(qp->lane, &qp->engine, group);

	if (!attachment)
		return false;
	free(attachment);
	atomic_add(&qp->groups, -1);
	atomic_add(&attachment_count, -1);
	return true;
}

/* Also for a QP that was made only in part. */
static void free_queues(struct verbs_qp *qp)
{
	watch_free(&qp->send_watch);
	watch_free(&qp->recv_watch);
	buffer_free(&qp->buffer);
	free(qp->resources);
	free(qp->tagged);
	wq_set_capacity(&qp->engine.sq, 0);
}

static bool start(struct verbs_qp *qp, const struct ibv_qp_init_attr_ex *attr, enum qp_kind kind)
{
	describe(qp, attr, kind);
	if (kind == QP_XRC_RECV)
		return true;
	if (!allocate_queues(qp, attr) || (watching && !watch_qp(qp)) || !join_lane(qp)) {
		free_queues(qp);
		return false;
	}
	for_each_dependency(&qp->ibv, object_use);
	return true;
}

static void stop(struct verbs_qp *qp)
{
	struct object *object = &qp->object;

	if (qp->engine.kind != QP_XRC_RECV)
		card_remove_qp(qp->lane, &qp->engine);
	/* The program may go on using a QP of a closed context, whose lanes are freed. */
	if (object->context->closing)
		store_release(&qp->lane, lane_adopt_orphan(&qp->engine));
	free_queues(qp);
	for (int i = 0; i < QP_EVENTS; i++)
		object_retire_event(object, &object->context->async, &qp->events[i]);
	for_each_dependency(&qp->ibv, object_release);
}

bool qp_open_work_queue(struct verbs_wq *wq, struct ibv_qp_init_attr_ex *attr)
{
	struct verbs_qp *qp = &wq->inner;

	qp->object = (struct object){ .context = wq->object.context,
				      .kind = OBJECT_QP,
				      .origin = wq->object.origin };
	if (!start(qp, attr, QP_WORK_QUEUE))
		return false;
	event_init(&qp->events[QP_EVENT_FATAL], IBV_EVENT_WQ_FATAL, &wq->ibv);
	return true;
}

void qp_close_work_queue(struct verbs_wq *wq)
{
	stop(&wq->inner);
}

static int destroy_qp(struct object *object)
{
	struct verbs_qp *qp = container_of(object, struct verbs_qp, object);

	while (object->context->closing && detach(qp, NULL))
		;
	if (qp->groups)
		return refuse(EBUSY,
			      "QP %#x: destroy_qp refused: it is attached to a multicast group",
			      qp->ibv.qp_num);
	if (object_check_unused(object))
		return EBUSY;
	if (qp->xrcd)
		xrc_release_qp(qp);
	stop(qp);
	gid_hold_set(&qp->gid, -1);
	if (qp->rss_table)
		rss_release(qp);
	if (2 * qp->cap.max_inline_data > device_limit(LIMIT_INLINE) && !qp->was_modified)
		store_relaxed(&searches_inline_limit, true);
	object_free(object);
	return 0;
}

struct verbs_qp *qp_new(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
			enum qp_kind kind)
{
	struct verbs_qp *qp = OBJECT_NEW(context, OBJECT_QP, struct verbs_qp, destroy_qp);

	if (!qp)
		return NULL;
	if (!start(qp, attr, kind)) {
		object_free(&qp->object);
		return NULL;
	}
	attr->cap = qp->cap;
	return qp;
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	if (attr->comp_mask & (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH))
		return rss_create_qp(context, attr);
	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return xrc_create_qp(context, attr);

	int err = check_create(context, attr);
	struct verbs_qp *qp = err ? null_with(err) : qp_new(context, attr, kind_of(attr->qp_type));

	if (!qp)
		return NULL;
	object_publish(&qp->object);
	return &qp->ibv;
}

/* As in Linux, all that is for receiving is passed over. */
static struct ibv_qp *create_xrc_sender(struct ibv_context *context,
					struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_init_attr_ex own = { attr->qp_context,
					   attr->send_cq,
					   .cap = attr->cap,
					   attr->qp_type,
					   attr->sq_sig_all,
					   attr->comp_mask & ~IBV_QP_INIT_ATTR_XRCD,
					   attr->pd,
					   .create_flags = create_flags(attr),
					   max_tso_header(attr) };

	if (verb_result(xrc_check_card("create_qp")))
		return NULL;
	if (own.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		own.send_ops_flags = attr->send_ops_flags;
	own.cap.max_recv_wr = own.cap.max_recv_sge = 0;

	struct ibv_qp *qp = create_qp(context, &own);

	attr->cap = own.cap;
	return qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type == IBV_QPT_XRC_SEND)
		return create_xrc_sender(context, attr);

	/* A raw packet QP that only sends needs no receive CQ. */
	bool only_sends = attr->qp_type == IBV_QPT_RAW_PACKET && !attr->recv_cq &&
			  !attr->cap.max_recv_wr && !attr->srq && attr->send_cq;

	if (only_sends)
		attr->recv_cq = attr->send_cq;

	struct ibv_qp *qp = create_qp(context, attr);

	if (only_sends)
		attr->recv_cq = NULL;
	return qp;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = {
		attr->qp_context, attr->send_cq,    attr->recv_cq,	 attr->srq, attr->cap,
		attr->qp_type,	  attr->sq_sig_all, IBV_QP_INIT_ATTR_PD, .pd = pd
	};
	struct ibv_qp *qp = create_qp_ex(pd->context, &extended);

	attr->cap = extended.cap;
	return qp;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return verb_result(injected_failure(TARGET_DESTROY_QP)
				   ?: object_destroy(&to_qp(qp)->object));
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return to_qp(qp)->extended ? &to_qp(qp)->ex : NULL;
}

EXPORT int ibv_attach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
	struct verbs_qp *qp = to_qp(ibv);
	struct in6_addr group = gid_from_bytes(gid);

	int err = context_check_open(ibv->context) ?: injected_failure(TARGET_ATTACH_MCAST) ?: check_feature("attach_mcast", "multicast", LIMIT_GROUPS);

	(void)lid;
	if (err)
		return verb_result(err);
	if (ibv->qp_type == IBV_QPT_RAW_PACKET)
		return verb_result(refuse(
			EOPNOTSUPP,
			"attach_mcast refused: a raw packet QP joins a group by ibv_create_flow()"));
	if (ibv->qp_type != IBV_QPT_UD || !gid_is_multicast(&group))
		return verb_result(
			refuse(EINVAL,
			       "QP %#x: attach_mcast refused: it needs a UD QP and a multicast GID",
			       ibv->qp_num));

	struct attachment *attachment =
		atomic_add(&attachment_count, 1) <=
				device_limit(LIMIT_GROUPS) * device_limit(LIMIT_GROUP_QPS)
			? malloc(sizeof(*attachment))
			: NULL;
	err = attachment
		      ? 0
		      : refuse(ENOMEM, "attach_mcast refused: no memory, or too many attachments");

	if (attachment) {
		*attachment = (struct attachment){ .group = group,
						   .qp = &qp->engine,
						   .block_own = qp->block_own_multicast };
		err = group_attach(qp->lane, attachment);
	}
	if (!err) {
		atomic_add(&qp->groups, 1);
		return 0;
	}
	free(attachment);
	atomic_add(&attachment_count, -1);
	return verb_result(err == EEXIST ? 0 : err);
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct in6_addr group = gid_from_bytes(gid);

	(void)lid;
	if (reentered() || detach(to_qp(qp), &group))
		return 0;
	return verb_result(refuse(EINVAL, "QP %#x: detach_mcast refused: it is not attached to %s",
				  qp->qp_num, gid_text(&group)));
}

void qp_set_ops(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
}
