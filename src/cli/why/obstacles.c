/* Finds the faults on a way, and the processes that cannot act. */
#include "cli/why/obstacles.h"

#include <net/if.h>
#include <stdio.h>

#include "abi/lab_state.h"
#include "cli/why/hops.h"
#include "cli/why/judges.h"
#include "host/interfaces.h"

static const char *obstacle_at(const struct surveyed_host *host, uint32_t device, bool by_network,
			       char *text)
{
	if (lab && by_network && obstacle_at_leaf(host, device % lab->rails, text))
		return text;
	if (host->snapshot.devices[device % MAX_DEVICES].down)
		snprintf(text, WORDS_SIZE,
			 "the port of %.400s is down, until `urnic fault port-up`.",
			 DEVICE(host, device));
	else if (by_network && host->cut >> device & 1)
		snprintf(text, WORDS_SIZE, "the link of %.400s is cut.", DEVICE(host, device));
	else
		return NULL;
	return text;
}

static const char *obstacle_in_fabric(const struct way *way, char *text)
{
	struct leg forth = { .from = way->from,
			     .to = way->to,
			     .rail = way->from_device % lab->rails,
			     .route = *way->route,
			     .src_qp = way->from_qp,
			     .dest_qp = way->to_qp,
			     .payload = way->payload,
			     .urgent = way->urgent };
	struct leg back = { .from = way->to,
			    .to = way->from,
			    .rail = forth.rail,
			    .route = way->back ? *way->back : route_reverse(way->route),
			    .src_qp = way->to_qp,
			    .dest_qp = way->from_qp,
			    .urgent = way->urgent };

	if (!way->back)
		back.route.dlid = 0;
	return obstacle_on_leg(&forth, text) ?: way->to ? obstacle_on_leg(&back, text) : NULL;
}

const char *obstacle_on_way(const struct way *way, bool *is_near, char *text)
{
	const struct route *route = way->route;
	bool by_network = !link_is_local(route->link);
	char interface[IF_NAMESIZE];

	*is_near = true;
	if (obstacle_at(way->from, way->from_device, by_network, text))
		return text;
	if (by_network && !lab && if_indextoname(route->ifindex, interface) &&
	    !interface_has_carrier(interface)) {
		snprintf(text, WORDS_SIZE, "the interface of %.400s is down, or has no carrier.",
			 DEVICE(way->from, way->from_device));
		return text;
	}
	*is_near = false;
	if (!way->to)
		return lab && by_network ? obstacle_in_fabric(way, text) : NULL;
	if (obstacle_at(way->to, way->to_device, by_network, text))
		return text;
	if (!lab || !by_network || way->from == way->to)
		return NULL;

	bool goes = !load_relaxed(&lab->apart[way->from->number][way->to->number]);
	bool returns = !load_relaxed(&lab->apart[way->to->number][way->from->number]);

	if (goes && returns)
		return obstacle_in_fabric(way, text);
	snprintf(text, WORDS_SIZE,
		 goes || returns ? "a partition keeps the packets of %.100s from %.100s."
				 : "a partition lies between %.100s and %.100s.",
		 HOST(goes ? way->to : way->from), HOST(goes ? way->from : way->to));
	return text;
}

const char *obstacle_in_process(const struct actor *actor, enum cause *cause, char *text)
{
	if (!actor || actor->doing > DOING_SILENT)
		return NULL;
	*cause = actor->doing == DOING_STOPPED ? CAUSE_STOPPED : CAUSE_SILENT;
	snprintf(
		text, WORDS_SIZE, "%.500s %s.", WHO(actor),
		actor->doing == DOING_STOPPED
			? "is stopped, by a signal or a debugger"
			: "does not answer urnic: it may be frozen with its cgroup, or be stuck in a verb");
	return text;
}

void judge_processes(struct verdict *verdict)
{
	for_each_actor(actor, verdict->scene) {
		struct reason reason = { .culprit = party_of(actor) };
		const char *text = obstacle_in_process(actor, &reason.cause, WORDS);

		for (uint32_t i = 0; text && i < verdict->count; i++)
			if (blame_alike(&verdict->reasons[i], &reason))
				text = NULL;
		if (text)
			verdict_add(verdict, reason, "%s", text);
	}
}
