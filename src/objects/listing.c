/*
 * Describes a context's objects for `rdma resource` and for reports, while other threads use them.
 * The context's lock keeps each, and what it depends on, from being freed.
 */
#include "objects/listing.h"

#include "objects/mr.h"
#include "objects/qp.h"

static uint32_t number_of(const struct device_command *command, uint32_t serial)
{
	return command->first_number + serial % NUMBERS_PER_PROCESS;
}

/* A parent domain is no object of the kernel's, and stands for its PD. */
static uint32_t number_of_pd(const struct device_command *command, const struct pd *pd)
{
	return pd ? number_of(command, pd->protection->object.serial) : 0;
}

static bool describe_qp(struct qp_object *qp, const struct device_command *command,
			struct object_facts *facts)
{
	struct lane *lane = load_acquire(&qp->lane);
	struct ibv_qp_attr attr;

	/* The QPs of a dead lane, and a child's copies of its parent's, have no number any more. */
	if (qp_has_queues(qp) ? !lane_peek_qp(lane, &qp->engine, &attr)
			      : !lane_peek_target(lane, &qp->target, &attr))
		return false;
	facts->number = qp->object.number;
	facts->port = attr.port_num;
	facts->parent = number_of_pd(command, qp->pd);
	facts->qp.type = qp_types[qp->kind];
	facts->qp.state = (uint8_t)attr.qp_state;
	facts->qp.migration = (uint8_t)attr.path_mig_state;
	facts->qp.has_srq = qp->srq != NULL;
	facts->qp.srq = qp->srq ? number_of(command, qp->srq->object.serial) : 0;
	facts->qp.dest_qp = attr.dest_qp_num;
	facts->qp.rq_psn = attr.rq_psn;
	facts->qp.sq_psn = attr.sq_psn;
	return true;
}

/* Returns false to leave the object out. */
static bool describe(struct object *object, const struct device_command *command,
		     struct object_facts *facts)
{
	const struct mr *mr;
	const struct srq_object *srq;

	facts->number = number_of(command, object->serial);
	switch (object->kind) {
	case OBJECT_PD:
		facts->pd_users = load_relaxed(&object->users);
		return true;
	case OBJECT_CQ:
		facts->cq.entries =
			load_relaxed(&container_of(object, struct cq_object, object)->size);
		facts->cq.users = load_relaxed(&object->users);
		return true;
	case OBJECT_MR:
		mr = container_of(object, struct mr, object);
		facts->parent = number_of_pd(command, load_acquire(&mr->pd));
		facts->mr.length = load_relaxed(&mr->length);
		facts->mr.lkey = command->with_keys ? object->number : 0;
		facts->mr.rkey = command->with_keys ? mr->rkey : 0;
		return !object->imported;
	case OBJECT_SRQ:
		srq = container_of(object, struct srq_object, object);
		facts->parent = number_of_pd(command, srq->pd);
		facts->srq.type = (uint8_t)srq->type;
		facts->srq.cq = number_of(command, srq->cq ? srq->cq->object.serial : 0);
		return true;
	default:
		return describe_qp(container_of(object, struct qp_object, object), command, facts);
	}
}

static void add(struct object_listing *listing, const struct object_facts *facts)
{
	if (listing->count < LISTING_CAPACITY)
		listing->objects[listing->count++] = *facts;
}

static void describe_cq(struct cq_object *cq, struct cq_facts *facts)
{
	const struct completion_sink_ops *ops = load_acquire(&cq->sink->ops);
	struct cq_contents contents = { 0 };

	if (ops->describe)
		ops->describe(cq->sink, &contents);
	*facts = (struct cq_facts){ .number = cq->object.serial,
				    .size = load_relaxed(&cq->size),
				    .device = (uint8_t)cq->object.context->listener.device,
				    .arm = contents.arm,
				    .overrun = contents.overrun,
				    .in_memory = contents.in_memory,
				    .channel = -1,
				    .mark = contents.polled,
				    .unpolled = contents.count,
				    .receives = contents.receives,
				    .qpn = contents.notable.qp_num,
				    .status = (uint8_t)contents.notable.status,
				    .wr_id = contents.notable.wr_id };
	if (cq->channel)
		event_describe_cq(&cq->channel->events, &cq->completion, facts);
	facts->unread_events += contents.rung;
}

static void add_cqs(struct context *context, struct object_listing *listing)
{
	lock_take(&context->lock, RANK_OBJECTS);
	list_for_each(object, &context->objects[OBJECT_CQ], struct object, node) {
		struct cq_object *cq = container_of(object, struct cq_object, object);

		if (!cq->stopped && listing->count < MAX_CQ)
			describe_cq(cq, &listing->cqs[listing->count++]);
	}
	lock_release(&context->lock, RANK_OBJECTS);
}

void listing_add_context(struct card_listener *listener, struct object_listing *listing)
{
	static const uint8_t kinds[LISTED_KINDS] = { [LISTED_PD] = OBJECT_PD,
						     [LISTED_CQ] = OBJECT_CQ,
						     [LISTED_QP] = OBJECT_QP,
						     [LISTED_MR] = OBJECT_MR,
						     [LISTED_SRQ] = OBJECT_SRQ };
	struct context *context = container_of(listener, struct context, listener);
	const struct device_command *command = listing->command;
	uint32_t number = number_of(command, listener->serial);
	uint8_t devices = (uint8_t)(1U << listener->device);

	if (listing->cqs) {
		add_cqs(context, listing);
		return;
	}
	if (command->kinds >> LISTED_CONTEXT & 1)
		add(listing, &(struct object_facts){ .kind = LISTED_CONTEXT,
						     .devices = devices,
						     .number = number });
	for (int kind = 0; kind < LISTED_KINDS; kind++) {
		if (!(command->kinds >> kind & 1) || !kinds[kind])
			continue;
		lock_take(&context->lock, RANK_OBJECTS);
		list_for_each(object, &context->objects[kinds[kind]], struct object, node) {
			struct object_facts facts = { .kind = (uint8_t)kind,
						      .devices = devices,
						      .parent = number };

			if (describe(object, command, &facts))
				add(listing, &facts);
		}
		lock_release(&context->lock, RANK_OBJECTS);
	}
}
