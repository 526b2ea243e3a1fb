/* Answers the netlink commands that count and list PDs, CQs, QPs and the other objects. */
#include "netlink/resources.h"

#include <stdlib.h>

#include "base/log.h"
#include "client/plugs.h"
#include "netlink/devices.h"
#include "netlink/inventory.h"

#include <rdma/rdma_user_cm.h>

#define ALL_KINDS ((1U << LISTED_KINDS) - 1)
/* No entry is longer than this many bytes, but for an SRQ's ranges of QPs. */
#define ENTRY_LIMIT 384
#define RANGE_SIZE 20 /* the bytes of one such range */
/* As many as fit in a message beside the device's name. */
#define MAX_RANGES ((MESSAGE_LIMIT - 2 * ENTRY_LIMIT) / RANGE_SIZE)
/* `rdma` cuts a range of large QP numbers short, but can print this many one by one. */
#define SINGLE_QPS 28

static void put_pd(struct reply *reply, const struct inventory *inventory,
		   const struct object_facts *pd)
{
	(void)inventory;
	put_u64(reply, RDMA_NLDEV_ATTR_RES_USECNT, pd->pd_users);
	put_u32(reply, RDMA_NLDEV_ATTR_RES_CTXN, pd->parent);
}

static void put_cq(struct reply *reply, const struct inventory *inventory,
		   const struct object_facts *cq)
{
	(void)inventory;
	put_u32(reply, RDMA_NLDEV_ATTR_RES_CQE, cq->cq.entries);
	put_u64(reply, RDMA_NLDEV_ATTR_RES_USECNT, cq->cq.users);
	put_u8(reply, RDMA_NLDEV_ATTR_DEV_DIM, false);
	put_u32(reply, RDMA_NLDEV_ATTR_RES_CTXN, cq->parent);
}

static void put_qp(struct reply *reply, const struct inventory *inventory,
		   const struct object_facts *qp)
{
	(void)inventory;
	put_u32(reply, RDMA_NLDEV_ATTR_RES_PDN, qp->parent);
	put_u8(reply, RDMA_NLDEV_ATTR_RES_TYPE, qp->qp.type);
	put_u8(reply, RDMA_NLDEV_ATTR_RES_STATE, qp->qp.state);
	put_u32(reply, RDMA_NLDEV_ATTR_RES_SQ_PSN, qp->qp.sq_psn);
	if (qp->qp.type != IBV_QPT_RC && qp->qp.type != IBV_QPT_UC)
		return;
	put_u32(reply, RDMA_NLDEV_ATTR_RES_RQPN, qp->qp.dest_qp);
	put_u32(reply, RDMA_NLDEV_ATTR_RES_RQ_PSN, qp->qp.rq_psn);
	put_u8(reply, RDMA_NLDEV_ATTR_RES_PATH_MIG_STATE, qp->qp.migration);
}

static void put_address(struct reply *reply, uint16_t type, const struct ip_endpoint *endpoint)
{
	union {
		struct sockaddr_storage whole;
		union socket_address used;
	} address = { 0 };

	gid_to_socket(&endpoint->address, endpoint->port, 0, &address.used);
	put_bytes(reply, type, &address, sizeof(address));
}

static void put_id(struct reply *reply, const struct inventory *inventory,
		   const struct object_facts *id)
{
	(void)inventory;
	if (id->id.qpn) {
		put_u32(reply, RDMA_NLDEV_ATTR_RES_LQPN, id->id.qpn);
		put_u8(reply, RDMA_NLDEV_ATTR_RES_TYPE,
		       id->id.space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC);
	}
	put_u32(reply, RDMA_NLDEV_ATTR_RES_PS, id->id.space);
	put_u8(reply, RDMA_NLDEV_ATTR_RES_STATE, id->id.state);
	put_address(reply, RDMA_NLDEV_ATTR_RES_SRC_ADDR, &id->id.source);
	if (id->id.state == LISTED_ID_CONNECT || id->id.state == LISTED_ID_DISCONNECT)
		put_address(reply, RDMA_NLDEV_ATTR_RES_DST_ADDR, &id->id.destination);
}

static void put_mr(struct reply *reply, const struct inventory *inventory,
		   const struct object_facts *mr)
{
	if (inventory->with_keys) {
		put_u32(reply, RDMA_NLDEV_ATTR_RES_RKEY, mr->mr.rkey);
		put_u32(reply, RDMA_NLDEV_ATTR_RES_LKEY, mr->mr.lkey);
	}
	put_u64(reply, RDMA_NLDEV_ATTR_RES_MRLEN, mr->mr.length);
	put_u32(reply, RDMA_NLDEV_ATTR_RES_PDN, mr->parent);
}

static void put_range(struct reply *reply, uint32_t first, uint32_t last)
{
	size_t entry = nest_begin(reply, RDMA_NLDEV_ATTR_RES_QP_ENTRY | NLA_F_NESTED);

	if (first == last) {
		put_u32(reply, RDMA_NLDEV_ATTR_RES_LQPN, first);
	} else {
		put_u32(reply, RDMA_NLDEV_ATTR_MIN_RANGE, first);
		put_u32(reply, RDMA_NLDEV_ATTR_MAX_RANGE, last);
	}
	nest_end(reply, entry);
}

static void put_srq(struct reply *reply, const struct inventory *inventory,
		    const struct object_facts *srq)
{
	size_t count;
	const struct object_facts *qps = inventory_srq_users(inventory, srq->number, &count);

	put_u8(reply, RDMA_NLDEV_ATTR_RES_TYPE, srq->srq.type);
	put_u32(reply, RDMA_NLDEV_ATTR_RES_PDN, srq->parent);
	if (srq->srq.type != IBV_SRQT_BASIC)
		put_u32(reply, RDMA_NLDEV_ATTR_RES_CQN, srq->srq.cq);

	size_t table = nest_begin(reply, RDMA_NLDEV_ATTR_RES_QP | NLA_F_NESTED);

	for (size_t i = 0, ranges = 0; i < count && ranges < MAX_RANGES; i++, ranges++) {
		uint32_t first = qps[i].number;

		while (count > SINGLE_QPS && i + 1 < count &&
		       qps[i + 1].number == qps[i].number + 1)
			i++;
		put_range(reply, first, qps[i].number);
	}
	nest_end(reply, table);
}

/* How the objects of one kind are asked for and shown. */
struct form {
	uint16_t command;
	uint8_t kind;		       /* enum listed_kind */
	uint16_t table, entry, number; /* the types of these attributes */
	/* Adds all but the number, the port and the owner. May be NULL. */
	void (*put)(struct reply *reply, const struct inventory *inventory,
		    const struct object_facts *object);
};

#define FORM(name, kind, number, put)                                                         \
	{                                                                                     \
		RDMA_NLDEV_CMD_RES_##name##_GET, kind, RDMA_NLDEV_ATTR_RES_##name,            \
			RDMA_NLDEV_ATTR_RES_##name##_ENTRY, RDMA_NLDEV_ATTR_RES_##number, put \
	}

static const struct form forms[] = {
	FORM(PD, LISTED_PD, PDN, put_pd),
	FORM(CQ, LISTED_CQ, CQN, put_cq),
	FORM(QP, LISTED_QP, LQPN, put_qp),
	FORM(CM_ID, LISTED_CM_ID, CM_IDN, put_id),
	FORM(MR, LISTED_MR, MRN, put_mr),
	FORM(CTX, LISTED_CONTEXT, CTXN, NULL),
	FORM(SRQ, LISTED_SRQ, SRQN, put_srq),
	/* Regions have no counters of their own. */
	{ RDMA_NLDEV_CMD_STAT_GET, LISTED_MR, RDMA_NLDEV_ATTR_RES_MR, RDMA_NLDEV_ATTR_RES_MR_ENTRY,
	  RDMA_NLDEV_ATTR_RES_MRN },
};

/* Only the commands in the table come here. */
static const struct form *form_for(const struct reply *reply)
{
	const struct form *form = forms;

	while (form->command != RDMA_NL_GET_OP(reply->request.nlmsg_type))
		form++;
	return form;
}

static bool belongs_to_port(const struct form *form)
{
	return form->kind == LISTED_QP || form->kind == LISTED_CM_ID;
}

static int take_inventory(struct inventory *inventory, const struct form *form)
{
	uint32_t users = form->kind == LISTED_SRQ ? 1U << LISTED_QP : 0;

	return inventory_take(inventory, 1U << form->kind | users);
}

/* A request that names the port leaves out the QPs and ids that have none yet. */
static bool is_asked_for(const struct object_facts *object, const struct form *form,
			 const struct request *request, uint32_t device)
{
	return object->kind == form->kind && object->devices >> device & 1 &&
	       (object->port || !belongs_to_port(form) ||
		!request_has(request, RDMA_NLDEV_ATTR_PORT_INDEX));
}

static void put_object(struct reply *reply, const struct form *form,
		       const struct inventory *inventory, const struct object_facts *object)
{
	if (object->port)
		put_u32(reply, RDMA_NLDEV_ATTR_PORT_INDEX, object->port);
	put_u32(reply, form->number, object->number);
	put_u32(reply, RDMA_NLDEV_ATTR_RES_PID, (uint32_t)object->pid);
	if (form->put)
		form->put(reply, inventory, object);
}

int resources_get(const struct request *request, struct reply *reply)
{
	const struct form *form = form_for(reply);
	struct inventory inventory = { 0 };
	uint32_t device, number;
	int err = request_device(request, &device) ?: request_u32(request, form->number, &number);

	if (err)
		return err;
	if (request_has(request, RDMA_NLDEV_ATTR_PORT_INDEX) != belongs_to_port(form))
		return refuse(
			EINVAL,
			"netlink: request refused: a QP or an id needs a port, and no other object takes one");
	err = take_inventory(&inventory, form);
	for (size_t i = 0; i < inventory.count && !err; i++) {
		const struct object_facts *object = &inventory.objects[i];

		if (object->number == number && is_asked_for(object, form, request, device)) {
			reply_begin_device(reply, device);
			put_object(reply, form, &inventory, object);
			free(inventory.objects);
			return 0;
		}
	}
	free(inventory.objects);
	if (err)
		return err;
	return refuse(ENOENT, "netlink: request refused: there is no object %u of that kind",
		      number);
}

/* The most that an object's entry may take. */
static size_t entry_limit(const struct inventory *inventory, const struct object_facts *object)
{
	size_t qps = 0;

	if (object->kind == LISTED_SRQ)
		inventory_srq_users(inventory, object->number, &qps);
	return ENTRY_LIMIT + MIN(qps, MAX_RANGES) * RANGE_SIZE;
}

int resources_dump(const struct request *request, struct reply *reply)
{
	const struct form *form = form_for(reply);
	struct inventory inventory = { 0 };
	uint32_t device;
	size_t table = 0;
	int err = request_device(request, &device) ?: take_inventory(&inventory, form);

	for (size_t i = 0; i < inventory.count && !err; i++) {
		const struct object_facts *object = &inventory.objects[i];

		if (!is_asked_for(object, form, request, device))
			continue;
		if (!table || reply_space_left(reply) < entry_limit(&inventory, object)) {
			reply_begin_device(reply, device);
			table = nest_begin(reply, form->table);
		}

		size_t entry = nest_begin(reply, form->entry);

		put_object(reply, form, &inventory, object);
		nest_end(reply, entry);
		/* The table ends here, unless the next entry extends it. */
		nest_end(reply, table);
	}
	free(inventory.objects);
	return err;
}

static void put_summary(struct reply *reply, const struct inventory *inventory, uint32_t device)
{
	static const char *const names[LISTED_KINDS] = {
		[LISTED_PD] = "pd",	  [LISTED_CQ] = "cq", [LISTED_QP] = "qp",
		[LISTED_CM_ID] = "cm_id", [LISTED_MR] = "mr", [LISTED_CONTEXT] = "ctx",
		[LISTED_SRQ] = "srq",
	};

	reply_begin_device(reply, device);

	size_t table = nest_begin(reply, RDMA_NLDEV_ATTR_RES_SUMMARY);

	for (int kind = 0; kind < LISTED_KINDS; kind++) {
		size_t entry = nest_begin(reply, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY);
		uint64_t count = 0;

		for (size_t i = 0; i < inventory->count; i++)
			count += inventory->objects[i].kind == kind &&
				 inventory->objects[i].devices >> device & 1;
		put_string(reply, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, names[kind]);
		put_u64(reply, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, count);
		nest_end(reply, entry);
	}
	nest_end(reply, table);
}

int resources_get_summary(const struct request *request, struct reply *reply)
{
	struct inventory inventory = { 0 };
	uint32_t device;
	int err = request_device(request, &device) ?: inventory_take(&inventory, ALL_KINDS);

	if (!err)
		put_summary(reply, &inventory, device);
	free(inventory.objects);
	return err;
}

int resources_dump_summaries(const struct request *request, struct reply *reply)
{
	struct inventory inventory;
	int err = inventory_take(&inventory, ALL_KINDS);

	(void)request;
	plugs_refresh();
	for (uint32_t device = 0; device < (uint32_t)settings_get()->devices && !err; device++)
		if (plugs_has(device))
			put_summary(reply, &inventory, device);
	free(inventory.objects);
	return err;
}
