/* Pairs the two ends of each connection that is not accepted, and says which is to blame. */
#include "abi/lab_state.h"
#include "cli/stat_words.h"
#include "cli/why/judges.h"
#include "cli/why/obstacles.h"
#include "wire/mad.h"

static bool is_same(const struct ip_endpoint *one, const struct ip_endpoint *other)
{
	return one->port == other->port && gid_equal(&one->address, &other->address);
}

/* Only one end of a connection awaits its peer, and the other its program. */
static const struct call *find_other_end(const struct scene *scene, const struct call *call)
{
	for (const struct call *other = scene->calls; other < scene->calls + scene->call_count;
	     other++)
		if ((other->id->id.wait == ID_AWAITS_PEER) !=
			    (call->id->id.wait == ID_AWAITS_PEER) &&
		    is_same(&other->id->id.source, &call->id->id.destination) &&
		    is_same(&other->id->id.destination, &call->id->id.source))
			return other;
	return NULL;
}

static struct party party_in(const struct call *call)
{
	struct party party = party_of(call->actor);

	party.qpn = call->id->id.qpn;
	return party;
}

static void judge_callee(struct verdict *verdict, const struct call *callee)
{
	const struct call *caller = find_other_end(verdict->scene, callee);
	const struct ip_endpoint *from = &callee->id->id.destination;
	struct reason reason = { .cause = CAUSE_NOT_ACCEPTED,
				 .culprit = party_in(callee),
				 .peer = caller ? party_in(caller)
						: (struct party){ .address = &from->address },
				 .waiter = caller ? caller->actor : NULL,
				 .urgent = true };
	const char *who = caller ? WHO(caller->actor) : ENDPOINT(from);
	const char *obstacle = obstacle_in_process(callee->actor, &reason.cause, WORDS);

	if (obstacle)
		verdict_add(verdict, reason, "%s The connection of %s to its port %u is waiting.",
			    obstacle, who, callee->id->id.source.port);
	else
		verdict_add(
			verdict, reason,
			"%s does not accept the connection of %s to its port %u: %s. It %s.",
			WHO(callee->actor), who, callee->id->id.source.port,
			callee->id->id.wait == ID_AWAITS_READER
				? "it has not taken the event RDMA_CM_EVENT_CONNECT_REQUEST"
				: "it has taken the request, and called neither rdma_accept() nor rdma_reject()",
			doing_words(callee->actor->doing, false));
}

static const struct actor *find_listener(const struct scene *scene,
					 const struct surveyed_host *host,
					 const struct object_facts *caller)
{
	for (uint32_t i = 0; host && i < host->snapshot.id_count; i++) {
		const struct object_facts *id = &host->snapshot.ids[i];

		if (!id_listens(id) || id->id.space != caller->id.space ||
		    id->id.source.port != caller->id.destination.port)
			continue;
		for_each_actor(actor, scene)
			if (actor->host == host && actor->now->facts.process == id->id.process)
				return actor;
	}
	return NULL;
}

/* The request has not reached a program. */
static void judge_caller(struct verdict *verdict, const struct call *caller)
{
	const struct object_facts *id = caller->id;
	struct route route = { .sgid = id->id.source.address, .dgid = id->id.destination.address };

	route.link = gid_equal(&route.sgid, &route.dgid) ? LINK_LOCAL : LINK_UDP;

	struct way way = { .from = caller->actor->host,
			   .to = scene_host_at(verdict->scene, caller->actor->host, &route),
			   .from_device = (uint32_t)MAX(id_device(id), 0),
			   .to_device =
				   lab ? device_at(&route.dgid) : (uint32_t)MAX(id_device(id), 0),
			   .route = &route,
			   .from_qp = QPN_MANAGEMENT,
			   .to_qp = QPN_MANAGEMENT,
			   .urgent = true };
	struct party far = { .host = way.to,
			     .actor = find_listener(verdict->scene, way.to, id),
			     .address = &id->id.destination.address };
	struct reason reason = { .cause = CAUSE_CUT_OFF, .waiter = caller->actor, .urgent = true };
	bool is_near;
	const char *text = obstacle_on_way(&way, &is_near, WORDS)
				   ?: obstacle_in_process(far.actor, &reason.cause, WORDS);

	reason.culprit = is_near ? party_in(caller) : far;
	reason.peer = is_near ? far : party_in(caller);
	if (text) {
		verdict_add(verdict, reason, "%s The connection of %s to %s is waiting.", text,
			    WHO(caller->actor), ENDPOINT(&id->id.destination));
	} else if (far.actor) {
		reason.cause = CAUSE_NOT_ACCEPTED;
		verdict_add(
			verdict, reason,
			"%s listens on port %u, but has not had the request of %s: its backlog is full, or packets are lost.",
			WHO(far.actor), id->id.destination.port, WHO(caller->actor));
	} else {
		reason.cause = CAUSE_NO_ANSWER;
		verdict_add(
			verdict, reason,
			"nothing at %s accepts or rejects the connection of %s; ask `urnic why` on that host.",
			ENDPOINT(&id->id.destination), WHO(caller->actor));
	}
}

void judge_calls(struct verdict *verdict)
{
	const struct scene *scene = verdict->scene;

	for (const struct call *call = scene->calls; call < scene->calls + scene->call_count;
	     call++) {
		if (call->id->id.wait != ID_AWAITS_PEER)
			judge_callee(verdict, call);
		else if (!find_other_end(scene, call))
			judge_caller(verdict, call);
	}
}
