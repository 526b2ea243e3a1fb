/* Pairs each process and QP of the later look with itself in the earlier, and indexes them. */
#include "cli/why/scene.h"

#include <dirent.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "abi/lab_state.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/stat_words.h"
#include "fabric/forward.h"

#define STARVED_BELOW (2 * MILLISECOND)

void *scene_allocate(size_t count, size_t size)
{
	void *memory = calloc(MAX(count, 1), size);

	if (!memory) {
		log_line("cannot look at the job: %m");
		exit(EXIT_USAGE);
	}
	return memory;
}

static const struct process_entry *find_earlier(const struct snapshot *then,
						const struct process_entry *now)
{
	for (uint32_t i = 0; i < then->process_count; i++)
		if (then->processes[i].facts.process == now->facts.process &&
		    then->processes[i].facts.pid == now->facts.pid)
			return &then->processes[i];
	return NULL;
}

static enum doing find_doing(const struct actor *actor)
{
	const struct process_entry *now = actor->now, *then = actor->then;

	if (!then)
		return DOING_UNKNOWN;
	/* Under strace, a process is stopped much of the time, and gets on all the same. */
	if (now->facts.stopped && then->facts.stopped &&
	    (!now->answered || (actor->still && now->activity.polls == then->activity.polls)))
		return DOING_STOPPED;
	if (!now->answered || !then->answered)
		return now->answered || then->answered ? DOING_UNKNOWN : DOING_SILENT;
	if (now->activity.polls != then->activity.polls)
		return DOING_POLLS;
	if (now->activity.awaits || then->activity.awaits)
		return DOING_AWAITS;
	if (!now->activity.runs)
		return DOING_SLEEPS;
	for (uint32_t i = 0; i < now->cq_count; i++)
		if (now->cqs[i].in_memory)
			return DOING_SPINS;
	return DOING_RUNS;
}

static bool is_ready(const struct process_entry *entry)
{
	return entry && entry->answered && (entry->activity.runs || entry->activity.card_runs);
}

static void add_ends(struct scene *scene, struct actor *actor)
{
	const struct process_entry *now = actor->now, *then = actor->then;

	actor->still = then && now->count == then->count;
	for (const struct qp_facts *qp = now->qps; qp < now->qps + now->count; qp++) {
		struct end *end = &scene->ends[scene->end_count++];

		/* Each lane has a responder of its own for an XRC receive QP, by one number. */
		if (then && actor->still && then->qps[qp - now->qps].qpn == qp->qpn)
			end->then = &then->qps[qp - now->qps];
		else if (then && then->count)
			end->then = bsearch(qp, then->qps, then->count, sizeof(*qp), by_qp_number);
		end->actor = actor;
		end->now = qp;
		actor->still &= end->then && end->then->mark == qp->mark;
	}
}

static size_t place_of_lane(const struct scene *scene, const struct surveyed_host *host,
			    uint32_t lane_id)
{
	return (size_t)(host - scene->survey->hosts) * MAX_LANE_IDS + lane_id % MAX_LANE_IDS;
}

static bool waited_then(const struct snapshot *then, const struct object_facts *id)
{
	for (uint32_t i = 0; i < then->id_count; i++)
		if (then->ids[i].number == id->number)
			return then->ids[i].id.wait == id->id.wait;
	return false;
}

static void add_actor(struct scene *scene, const struct surveyed_host *host,
		      const struct process_entry *entry, const struct snapshot *then)
{
	struct actor *actor = &scene->actors[scene->actor_count++];
	const struct snapshot *now = &host->snapshot;

	*actor = (struct actor){ .host = host, .now = entry, .then = find_earlier(then, entry) };
	add_ends(scene, actor);
	actor->doing = find_doing(actor);
	actor->starved = is_ready(entry) && is_ready(actor->then) &&
			 entry->activity.cpu_time - actor->then->activity.cpu_time < STARVED_BELOW;
	for (uint32_t i = 0; i < MIN(entry->facts.lane_count, MAX_LANES); i++)
		scene->lanes[place_of_lane(scene, host, entry->facts.lanes[i])] = actor;
	for (const struct object_facts *id = now->ids; id < now->ids + now->id_count; id++) {
		if (id->id.process != entry->facts.process)
			continue;
		actor->listens |= id_listens(id);
		if (id->id.wait && waited_then(then, id))
			scene->calls[scene->call_count++] =
				(struct call){ .actor = actor, .id = id };
	}
}

static int by_number(const void *a, const void *b)
{
	return (int)((const struct end *)a)->now->qpn - (int)((const struct end *)b)->now->qpn;
}

static int by_peers_number(const void *a, const void *b)
{
	return (int)((const struct end *)a)->now->dest_qp -
	       (int)((const struct end *)b)->now->dest_qp;
}

void scene_build(struct scene *scene, const struct survey *then, const struct survey *now,
		 nanos span)
{
	size_t actors = 0, ends = 0, ids = 0;

	for_each_host(host, now) {
		actors += host->snapshot.process_count;
		ids += host->snapshot.id_count;
		for (uint32_t i = 0; i < host->snapshot.process_count; i++)
			ends += host->snapshot.processes[i].count;
	}
	*scene = (struct scene){
		.survey = now,
		.span = span,
		.actors = scene_allocate(actors, sizeof(*scene->actors)),
		.tcp_servers = scene_allocate(actors, sizeof(*scene->tcp_servers)),
		.ends = scene_allocate(ends, sizeof(*scene->ends)),
		.by_peer = scene_allocate(ends, sizeof(*scene->by_peer)),
		.calls = scene_allocate(ids, sizeof(*scene->calls)),
		.lanes = scene_allocate((size_t)now->count * MAX_LANE_IDS, sizeof(*scene->lanes)),
		.formers =
			scene_allocate((size_t)now->count * MAX_LANE_IDS, sizeof(*scene->formers)),
	};
	for_each_host(host, now)
		for (uint32_t i = 0; i < host->snapshot.process_count; i++)
			add_actor(scene, host, &host->snapshot.processes[i],
				  &then->hosts[host - now->hosts].snapshot);
	memcpy(scene->by_peer, scene->ends, ends * sizeof(*scene->ends));
	qsort(scene->ends, ends, sizeof(*scene->ends), by_number);
	qsort(scene->by_peer, ends, sizeof(*scene->by_peer), by_peers_number);
}

void scene_free(struct scene *scene)
{
	free(scene->tcp_servers);
	free(scene->actors);
	free(scene->ends);
	free(scene->by_peer);
	free(scene->calls);
	free((void *)scene->lanes);
	for (size_t i = 0; i < (size_t)scene->survey->count * MAX_LANE_IDS; i++)
		free(scene->formers[i]);
	free((void *)scene->formers);
}

static uint32_t host_with_lid(uint32_t rail, uint16_t lid)
{
	for (uint32_t host = 1; host <= lab->hosts; host++)
		if (port_has_lid(fabric_end_port(&lab_fabrics[rail], host), lid))
			return host;
	return 0;
}

const struct surveyed_host *scene_host_at(const struct scene *scene,
					  const struct surveyed_host *from,
					  const struct route *route)
{
	if (link_is_local(route->link) || gid_is_loopback(&route->dgid))
		return from;
	if (!lab)
		return NULL;

	uint32_t number = lab->infiniband && route->dlid
				  ? host_with_lid(route->device % lab->rails, route->dlid)
				  : lab_host_at(&route->dgid);

	for_each_host(host, scene->survey)
		if (host->number == number)
			return host;
	return NULL;
}

/* The first that does not come before `key`. */
static const struct end *first_from(const struct scene *scene, const struct end *sorted,
				    struct qp_facts key, int (*order)(const void *, const void *))
{
	for (size_t left = scene->end_count; left;) {
		size_t half = left / 2;

		if (order(&sorted[half], &(struct end){ .now = &key }) < 0) {
			sorted += half + 1;
			left -= half + 1;
		} else {
			left = half;
		}
	}
	return sorted;
}

const struct end *scene_find_qp(const struct scene *scene, const struct surveyed_host *host,
				uint32_t qpn)
{
	const struct end *end =
		first_from(scene, scene->ends, (struct qp_facts){ .qpn = qpn }, by_number);

	for (; end < scene->ends + scene->end_count && end->now->qpn == qpn; end++)
		if (end->actor->host == host)
			return end;
	return NULL;
}

const struct actor *scene_find_owner(const struct scene *scene, const struct surveyed_host *host,
				     uint32_t qpn)
{
	return host ? scene->lanes[place_of_lane(scene, host, qpn_lane_id(qpn))] : NULL;
}

const struct process_facts *scene_find_former(const struct scene *scene,
					      const struct surveyed_host *host, uint32_t qpn)
{
	struct process_facts **former =
		&scene->formers[place_of_lane(scene, host, qpn_lane_id(qpn))];

	if (!*former) {
		*former = scene_allocate(1, sizeof(**former));
		snapshot_last_owner(&host->snapshot, qpn_lane_id(qpn), *former);
	}
	return (*former)->process ? *former : NULL;
}

const struct end *scene_find_peer(const struct scene *scene, const struct end *end)
{
	if (!end || !has_peer(end->now))
		return NULL;
	return scene_find_qp(scene, scene_host_at(scene, end->actor->host, &end->now->route),
			     end->now->dest_qp);
}

const struct end *scene_find_suitor(const struct scene *scene, const struct end *end)
{
	const struct qp_facts *qp = end->now;
	const struct end *other = first_from(
		scene, scene->by_peer, (struct qp_facts){ .dest_qp = qp->qpn }, by_peers_number);
	const struct end *by_numbers = NULL;

	for (; other < scene->by_peer + scene->end_count && other->now->dest_qp == qp->qpn;
	     other++) {
		if (other->now == qp || !other->now->connected || other->now->lost ||
		    other->now->service != qp->service)
			continue;
		if (scene_host_at(scene, other->actor->host, &other->now->route) ==
		    end->actor->host)
			return other;
		if (other->now->qpn == qp->dest_qp)
			by_numbers = other;
	}
	return by_numbers;
}

const struct cq_facts *scene_left_since(const struct actor *actor, const struct cq_facts *cq)
{
	const struct cq_facts *then = cq->unpolled && actor->then && actor->then->cq_count
					      ? bsearch(cq, actor->then->cqs, actor->then->cq_count,
							sizeof(*cq), by_cq_number)
					      : NULL;

	return then && then->unpolled && then->mark == cq->mark ? then : NULL;
}

static bool has_socket(DIR *descriptors, ino_t inode)
{
	struct stat status;

	rewinddir(descriptors);
	for (const struct dirent *entry; (entry = readdir(descriptors));)
		if (!fstatat(dirfd(descriptors), entry->d_name, &status, 0) &&
		    S_ISSOCK(status.st_mode) && status.st_ino == inode)
			return true;
	return false;
}

/* `protocol` names a table of the sockets in the process's network. */
static bool listens_on(pid_t pid, const char *protocol)
{
	char path[64], line[256], state[4], inode[24];
	bool found = false;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);

	DIR *descriptors = opendir(path);

	if (!descriptors)
		return false;
	snprintf(path, sizeof(path), "/proc/%d/net/%s", pid, protocol);

	FILE *table = fopen(path, "re");

	while (table && !found && fgets(line, sizeof(line), table))
		found = sscanf(line, "%*s %*s %*s %3s %*s %*s %*s %*s %*s %23s", state, inode) ==
				2 &&
			strtol(state, NULL, 16) == TCP_LISTEN &&
			has_socket(descriptors, strtoull(inode, NULL, 10));
	if (table)
		fclose(table);
	closedir(descriptors);
	return found;
}

bool scene_is_server(const struct scene *scene, const struct actor *actor)
{
	const struct process_facts *facts = &actor->now->facts;
	int8_t *known = &scene->tcp_servers[actor - scene->actors];

	if (actor->listens || facts->whoami.rank != NO_RANK)
		return actor->listens;
	if (!*known)
		*known = listens_on(facts->pid, "tcp") || listens_on(facts->pid, "tcp6") ? 1 : -1;
	return *known > 0;
}
