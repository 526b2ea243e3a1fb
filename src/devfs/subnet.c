/* Turns addresses into GIDs, asks for paths and groups, and reads the administrator's answers. */
#include "devfs/subnet.h"

#include "abi/subnet.h"
#include "client/plugs.h"
#include "client/session.h"
#include "devfs/route_attributes.h"
#include "host/interfaces.h"
#include "wire/bytes.h"

#define JOIN_TIMEOUT_MS 3000
#define MAX_ACK_TIMEOUT 31
/* How the GID of a group begins: with link-local scope, and then the signature of rdma_cm. */
#define GROUP_OF_IPV4 0xff124001
#define GROUP_OF_IPV6 0xff126001
/* A program that gives an IPv6 address with this signature names the GID itself. */
#define UNMAPPED_GROUP 0xff10a01b
#define UNMAPPED_MASK 0xfff0ffff
#define IPV4_GROUP_BITS 0x0fffffff

static struct list paths = LIST_INIT(paths), joins = LIST_INIT(joins);

/* The device that a lab's address names, or -1. */
static int device_at(const struct in6_addr *address)
{
	uint8_t device = address->s6_addr[GID_AT_IPV4 + 2],
		host = address->s6_addr[GID_AT_IPV4 + 3];
	struct in6_addr expected = lab_address(device, host);

	return gid_equal(address, &expected) && host && host <= lab->hosts &&
			       device < settings_get()->devices
		       ? device
		       : -1;
}

int subnet_bind(struct cm_id *id, const struct in6_addr *address)
{
	int device = gid_is_loopback(address) ? 0 : device_at(address);

	if (device < 0 || !plugs_has((uint32_t)device))
		return refuse(ENODEV, "rdma_cm: no device has the address %s", gid_text(address));
	id->gid_index = 0;
	id->route = subnet_route((uint32_t)device);
	return 0;
}

/* A virtual function shares its LID, so only a GRH tells it apart. */
static void name_peer(struct route *route, uint32_t host, uint32_t device)
{
	route->dgid = subnet_gid(host, device);
	if (subnet_function(device) || subnet_function(route->device))
		route->flags &= (uint8_t)~ROUTE_NO_GRH;
}

int subnet_resolve(struct cm_id *id)
{
	struct in6_addr *source = &id->source.endpoint.address;
	const struct in6_addr *peer = &id->destination.address;
	bool is_own = gid_is_loopback(peer), is_group = gid_is_multicast(peer);
	int device = device_at(peer);

	if (device < 0 && !is_own && !is_group)
		return refuse(ENETUNREACH, "rdma_cm: no device of this lab has the address %s",
			      gid_text(peer));
	if (gid_is_wildcard(source))
		*source = is_own ? *peer : lab_address((uint32_t)MAX(device, 0), lab_host);
	if (subnet_bind(id, source))
		return ENODEV;
	if (device >= 0 && subnet_rail((uint32_t)device) != subnet_rail(id->route.device))
		return refuse(ENETUNREACH, "rdma_cm: %s is on another rail than %s", gid_text(peer),
			      gid_text(source));
	if (is_group)
		id->route.dgid = *peer;
	else if (is_own)
		name_peer(&id->route, lab_host, id->route.device);
	else
		name_peer(&id->route, peer->s6_addr[GID_AT_IPV4 + 3], (uint32_t)device);
	return 0;
}

void subnet_route_back(struct cm_id *id, const struct route *from, const struct route *path)
{
	id->gid_index = 0;
	id->route = route_reverse(from);
	id->route.flow_label = path->flow_label;
	id->route.traffic_class = path->traffic_class;
	id->route.hop_limit = path->hop_limit;
	id->route.sl = path->sl;
}

static int send_question(const struct sa_question *question)
{
	int err = session_call_in(
		ids_session, &(struct message){ .type = MESSAGE_SA, .sa = question->asked }, NULL);

	if (err == EAGAIN)
		return refuse(
			err,
			"rdma_cm: the port is not active, so there is no subnet administrator to ask");
	return err == ECONNRESET ? ENODEV : err;
}

static int ask(struct list *pending, struct sa_question *question)
{
	static uint32_t last_serial;

	question->asked.serial = ++last_serial;

	int err = send_question(question);

	if (!err)
		list_append(pending, &question->node);
	return err;
}

int subnet_find_path(struct cm_id *id, uint32_t timeout_ms)
{
	struct message_sa *asked = &id->path_question.asked;

	if (list_linked(&id->path_question.node))
		return refuse(EINVAL,
			      "rdma_cm: resolve_route refused: the id awaits its route already");
	*asked = (struct message_sa){ .what = SA_FIND_PATH,
				      .device = id->route.device,
				      .timeout_ms = timeout_ms,
				      .mask = PATH_QUESTION };
	put64(asked->record + PATH_AT_SERVICE,
	      (uint64_t)id->source.space << 16 | id->destination.port);
	memcpy(asked->record + PATH_AT_DGID, &id->route.dgid, sizeof(id->route.dgid));
	memcpy(asked->record + PATH_AT_SGID, &id->route.sgid, sizeof(id->route.sgid));
	asked->record[PATH_AT_COUNT] = PATH_REVERSIBLE | 1;
	put16(asked->record + PATH_AT_PKEY, id->route.pkey | PKEY_FULL_MEMBER);
	put16(asked->record + PATH_AT_SL, (uint32_t)id->tos << 4);
	return ask(&paths, &id->path_question);
}

/* As Linux derives it from IPoIB's broadcast group. */
static struct in6_addr group_gid(const struct in6_addr *address, uint16_t pkey)
{
	struct in6_addr gid = *address;

	/* The administrator then makes a new group, and names it. */
	if (gid_is_wildcard(address))
		return in6addr_any;
	if ((get32(gid.s6_addr) & UNMAPPED_MASK) == UNMAPPED_GROUP)
		return gid;
	if (gid_is_ipv4(address)) {
		gid = (struct in6_addr){ 0 };
		put32(gid.s6_addr + GID_AT_IPV4,
		      get32(address->s6_addr + GID_AT_IPV4) & IPV4_GROUP_BITS);
	}
	put32(gid.s6_addr, gid_is_ipv4(address) ? GROUP_OF_IPV4 : GROUP_OF_IPV6);
	put16(gid.s6_addr + sizeof(uint32_t), pkey);
	return gid;
}

int subnet_join(struct membership *membership, const struct in6_addr *address, bool only_sends)
{
	const struct cm_id *id = membership->id;
	struct message_sa *asked = &membership->join.asked;
	uint16_t pkey = id->route.pkey | PKEY_FULL_MEMBER;
	struct in6_addr group = group_gid(address, pkey);

	*asked = (struct message_sa){ .what = SA_JOIN,
				      .device = id->route.device,
				      .timeout_ms = JOIN_TIMEOUT_MS,
				      .mask = MEMBER_IDENTITY | MEMBER_CREATION };
	memcpy(asked->record + MEMBER_AT_GROUP, &group, sizeof(group));
	memcpy(asked->record + MEMBER_AT_PORT, &id->route.sgid, sizeof(id->route.sgid));
	put32(asked->record + MEMBER_AT_QKEY, id->qkey);
	put16(asked->record + MEMBER_AT_PKEY, pkey);
	asked->record[MEMBER_AT_STATE] = only_sends ? MEMBER_ONLY_SENDS : MEMBER_FULL;
	return ask(&joins, &membership->join);
}

static const char *failure_meaning(int err)
{
	if (err == ENETRESET)
		return "the port has been reset, or a subnet manager has asked it to register again";
	return err == ETIMEDOUT
		       ? "the subnet administrator does not answer"
		       : "the subnet administrator says no; are both ports active, and in one partition?";
}

static void take_path(struct cm_id *id, const struct message_sa *answer)
{
	const uint8_t *record = answer->record;
	struct route *route = &id->route;

	list_remove(&id->path_question.node);
	if (answer->error) {
		explain("rdma_cm: there is no path to %s: %s", gid_text(&id->destination.address),
			failure_meaning(answer->error));
		id_raise(id, UCM_ROUTE_ERROR, -answer->error);
		return;
	}
	route->dlid = get16(record + PATH_AT_DLID);
	route->slid = get16(record + PATH_AT_SLID);
	route->lmc = load_relaxed(&subnet_port(route->device)->settings.lmc);
	route->flow_label = get32(record + PATH_AT_FLOW_AND_HOPS) >> 8 & IB_GRH_FLOWLABEL_MASK;
	route->hop_limit = record[PATH_AT_FLOW_AND_HOPS + 3];
	route->traffic_class = record[PATH_AT_TRAFFIC_CLASS];
	route->sl = record[PATH_AT_SL + 1] % SERVICE_LEVELS;
	id->mtu = tell_mtu(CLAMP(record[PATH_AT_MTU] & SELECTED_VALUE, IBV_MTU_256, IBV_MTU_4096));
	id->rate = record[PATH_AT_RATE] & SELECTED_VALUE;
	if (!id->ack_timeout_set)
		id->ack_timeout = (uint8_t)MIN((record[PATH_AT_LIFETIME] & SELECTED_VALUE) + 1,
					       MAX_ACK_TIMEOUT);
	id->state = ID_ROUTE_RESOLVED;
	id_raise(id, UCM_ROUTE_RESOLVED, 0);
}

static void take_join(struct membership *membership, const struct message_sa *answer)
{
	const uint8_t *record = answer->record;
	uint32_t word = get32(record + MEMBER_AT_SL_FLOW_AND_HOPS);
	struct route route = { .dgid = gid_from_bytes(record + MEMBER_AT_GROUP),
			       .flow_label = word >> 8 & IB_GRH_FLOWLABEL_MASK,
			       .traffic_class = record[MEMBER_AT_CLASS],
			       .hop_limit = (uint8_t)word,
			       .sl = (uint8_t)(word >> 28),
			       .dlid = get16(record + MEMBER_AT_LID) };

	if (answer->error) {
		list_remove(&membership->join.node);
		explain("rdma_cm: the id is not in the group %s: %s",
			gid_text((struct in6_addr[]){
				gid_from_bytes(membership->join.asked.record) }),
			failure_meaning(answer->error));
	} else if (membership->joined) {
		return;
	}
	membership->joined = !answer->error;
	if (membership->joined)
		memcpy(membership->join.asked.record, &route.dgid, sizeof(route.dgid));

	struct id_event *event = membership_raise(membership, -answer->error);

	if (event && !answer->error)
		event->response.param.ud =
			(struct rdma_ucm_ud_param){ .qp_num = QPN_MULTICAST,
						    .qkey = get32(record + MEMBER_AT_QKEY),
						    .ah_attr = route_attributes(&route, 0) };
}

void subnet_take_answer(const struct message_sa *answer)
{
	list_for_each_safe(id, &paths, struct cm_id, path_question.node)
		if (id->path_question.asked.serial == answer->serial)
			take_path(id, answer);
	list_for_each_safe(membership, &joins, struct membership, join.node)
		if (membership->join.asked.serial == answer->serial)
			take_join(membership, answer);
}

static void ask_again(struct list *pending)
{
	list_for_each_safe(question, pending, struct sa_question, node) {
		struct message_sa failure = question->asked;

		failure.error = send_question(question) == EAGAIN ? ENETRESET : 0;
		if (failure.error)
			subnet_take_answer(&failure);
	}
}

void subnet_ask_again(void)
{
	ask_again(&paths);
	ask_again(&joins);
}

void subnet_forget(void)
{
	while (!list_empty(&paths))
		list_remove(paths.next);
	while (!list_empty(&joins))
		list_remove(joins.next);
}
