/*
 * Describes a context's objects for `rdma resource`, while other threads use them. The context's
 * lock keeps each, and its PD, from being freed.
 */
#include "verbs/listing.h"

#include "engine/qp.h"
#include "verbs/objects.h"

static uint32_t number_of(const struct device_command *command, uint32_t handle)
{
	return command->first_number + handle % NUMBERS_PER_PROCESS;
}

/* A parent domain is no object of the kernel's, and stands for its PD. */
static uint32_t number_of_pd(const struct device_command *command, struct ibv_pd *pd)
{
	return number_of(command, to_pd(pd)->protection->object.number);
}

/* Each of these returns false to leave the object out. */

static bool describe_pd(struct object *object, const struct device_command *command,
			struct object_facts *facts)
{
	facts->number = number_of(command, object->number);
	facts->pd_users = load_relaxed(&object->users);
	return true;
}

static bool describe_cq(struct object *object, const struct device_command *command,
			struct object_facts *facts)
{
	struct ibv_cq *cq = &container_of(object, struct verbs_cq, object)->ibv;

	facts->number = number_of(command, cq->handle);
	facts->cq.entries = (uint32_t)load_relaxed(&cq->cqe);
	facts->cq.users = load_relaxed(&object->users);
	return true;
}

static bool describe_mr(struct object *object, const struct device_command *command,
			struct object_facts *facts)
{
	struct ibv_mr *mr = &container_of(object, struct mr, object)->ibv;

	facts->number = number_of(command, object->number);
	facts->parent = number_of_pd(command, load_acquire(&mr->pd));
	facts->mr.length = load_relaxed(&mr->length);
	if (command->with_keys) {
		facts->mr.lkey = load_relaxed(&mr->lkey);
		facts->mr.rkey = load_relaxed(&mr->rkey);
	}
	return true;
}

static bool describe_srq(struct object *object, const struct device_command *command,
			 struct object_facts *facts)
{
	struct verbs_srq *srq = container_of(object, struct verbs_srq, object);

	facts->number = number_of(command, srq->ibv.handle);
	facts->parent = number_of_pd(command, srq->ibv.pd);
	facts->srq.type = (uint8_t)srq->type;
	facts->srq.cq = number_of(command, srq->cq_handle);
	return true;
}

static bool describe_qp(struct object *object, const struct device_command *command,
			struct object_facts *facts)
{
	struct verbs_qp *qp = container_of(object, struct verbs_qp, object);
	struct lane *lane = load_acquire(&qp->lane);
	struct ibv_qp_attr attr;

	/* The QPs of a dead lane, and a child's copies of its parent's, have no number any more. */
	if (qp->engine.kind == QP_XRC_RECV ? !lane_peek_target(lane, &qp->target, &attr)
					   : !lane_peek_qp(lane, &qp->engine, &attr))
		return false;
	facts->number = qp->ibv.qp_num;
	facts->port = attr.port_num;
	facts->parent = qp->engine.who.pd ? number_of_pd(command, qp->ibv.pd) : 0;
	facts->qp.type = (uint8_t)qp->ibv.qp_type;
	facts->qp.state = (uint8_t)attr.qp_state;
	facts->qp.migration = (uint8_t)attr.path_mig_state;
	facts->qp.has_srq = qp->ibv.srq != NULL;
	facts->qp.srq = qp->ibv.srq ? number_of(command, qp->ibv.srq->handle) : 0;
	facts->qp.dest_qp = attr.dest_qp_num;
	facts->qp.rq_psn = attr.rq_psn;
	facts->qp.sq_psn = attr.sq_psn;
	return true;
}

static const struct {
	enum object_kind kind;
	bool (*describe)(struct object *object, const struct device_command *command,
			 struct object_facts *facts);
} kinds[LISTED_KINDS] = {
	[LISTED_PD] = { OBJECT_PD, describe_pd },    [LISTED_CQ] = { OBJECT_CQ, describe_cq },
	[LISTED_QP] = { OBJECT_QP, describe_qp },    [LISTED_MR] = { OBJECT_MR, describe_mr },
	[LISTED_SRQ] = { OBJECT_SRQ, describe_srq },
};

static void add(struct object_listing *listing, const struct object_facts *facts)
{
	if (listing->count < LISTING_CAPACITY)
		listing->objects[listing->count++] = *facts;
}

void listing_add_context(struct card_listener *listener, struct object_listing *listing)
{
	struct context *context = container_of(listener, struct context, listener);
	const struct device_command *command = listing->command;
	uint32_t number = number_of(command, listener->serial);
	uint8_t devices = (uint8_t)(1U << listener->device);

	if (command->kinds >> LISTED_CONTEXT & 1)
		add(listing, &(struct object_facts){ LISTED_CONTEXT, devices, .number = number });
	for (int kind = 0; kind < LISTED_KINDS; kind++) {
		if (!(command->kinds >> kind & 1) || !kinds[kind].describe)
			continue;
		lock_take(&context->lock, RANK_OBJECTS);
		list_for_each(object, &context->objects[kinds[kind].kind], struct object, node) {
			struct object_facts facts = { (uint8_t)kind, devices, .parent = number };

			if (load_acquire(&object->published) &&
			    kinds[kind].describe(object, command, &facts))
				add(listing, &facts);
		}
		lock_release(&context->lock, RANK_OBJECTS);
	}
}
