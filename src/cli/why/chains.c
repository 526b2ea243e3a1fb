/* Takes the reasons for a graph of processes, and finds its cycles and each wait's root. */
#include "cli/why/chains.h"

#include <stdlib.h>

#include "cli/why/words.h"

#define UNKNOWN UINT32_MAX

struct node {
	/* While cycles are looked for. */
	bool is_out;		  /* it is in a cycle that was found, or leads to none */
	const struct actor *next; /* one that it waits for, and that is not out */
	/* While roots are looked for. */
	bool is_stuck;
	struct reason *by; /* of the reasons for that, the nearest to a root */
};

struct graph {
	struct verdict *verdict;
	const struct scene *scene;
	struct node *nodes; /* one for each actor */
};

#define for_each_reason(reason, verdict)                 \
	for (struct reason *reason = (verdict)->reasons; \
	     reason < (verdict)->reasons + (verdict)->count; reason++)

static struct node *node_of(const struct graph *graph, const struct actor *actor)
{
	return &graph->nodes[actor - graph->scene->actors];
}

/* Whether a request of the waiter waits for something that another process has yet to do. */
static bool is_edge(const struct reason *reason)
{
	return cause_follows(reason->cause) && reason->urgent && reason->waiter &&
	       reason->culprit.actor && reason->waiter != reason->culprit.actor;
}

/* Drops those who wait for nobody, until none is left. Returns one of the others, or NULL. */
static const struct actor *trim(struct graph *graph)
{
	const struct actor *left = NULL;

	for (bool changed = true; changed;) {
		changed = false;
		left = NULL;
		for_each_actor(actor, graph->scene)
			node_of(graph, actor)->next = NULL;
		for_each_reason(reason, graph->verdict)
			if (is_edge(reason) && !node_of(graph, reason->culprit.actor)->is_out)
				node_of(graph, reason->waiter)->next = reason->culprit.actor;
		for_each_actor(actor, graph->scene) {
			struct node *node = node_of(graph, actor);

			changed |= !node->is_out && !node->next;
			node->is_out |= !node->next;
			if (!node->is_out)
				left = actor;
		}
	}
	return left;
}

static bool comes_before(const struct actor *one, const struct actor *other)
{
	int32_t rank = one->now->facts.whoami.rank, others = other->now->facts.whoami.rank;

	return rank != others ? rank < others : one < other;
}

static void add_cycle(struct graph *graph, const struct actor *start)
{
	/* So many steps are sure to end inside the cycle. */
	for (uint32_t i = 0; i < graph->scene->actor_count; i++)
		start = node_of(graph, start)->next;

	const struct actor *first = start;
	uint32_t length = 1;

	for (const struct actor *at = node_of(graph, start)->next; at != start;
	     at = node_of(graph, at)->next) {
		if (comes_before(at, first))
			first = at;
		length++;
	}

	const struct actor *second = node_of(graph, first)->next;
	struct reason *cycle = verdict_add(
		graph->verdict,
		(struct reason){ .cause = CAUSE_CYCLE,
				 .culprit = party_of(first),
				 .peer = party_of(second),
				 .urgent = true },
		"%u processes wait for each other in a cycle, so none of them can go on. The first is %s.",
		length, WHO(first));

	cycle->chain = (const struct actor **)scene_allocate(length, sizeof(*cycle->chain));
	for (const struct actor *at = first; cycle->chain_length < length;
	     at = node_of(graph, at)->next) {
		cycle->chain[cycle->chain_length++] = at;
		node_of(graph, at)->is_out = true;
	}
}

/* Returns whether the reason is nearer to a root than the actor's was. */
static bool offer(struct graph *graph, const struct actor *actor, struct reason *reason)
{
	struct node *node = actor ? node_of(graph, actor) : NULL;

	if (!node)
		return false;
	node->is_stuck = true;
	if (reason->depth == UNKNOWN ||
	    (node->by && (node->by->depth != reason->depth ? node->by->depth < reason->depth
							   : node->by->cause <= reason->cause)))
		return false;
	node->by = reason;
	return true;
}

/* Tells each process that the reason keeps from going on. Returns whether that was news. */
static bool spread(struct graph *graph, struct reason *reason)
{
	bool changed = false;

	if (is_edge(reason) || !cause_follows(reason->cause))
		changed |= offer(graph, reason->waiter, reason);
	if (!cause_follows(reason->cause))
		changed |= offer(graph, reason->culprit.actor, reason);
	for (uint32_t i = 0; i < reason->chain_length; i++)
		changed |= offer(graph, reason->chain[i], reason);
	return changed;
}

/* Every cycle has a member in one of ours, so each reason gets a depth. */
static void find_depths(struct graph *graph)
{
	for_each_reason(reason, graph->verdict) {
		reason->depth = UNKNOWN;
		spread(graph, reason);
	}
	for (bool changed = true; changed;) {
		changed = false;
		for_each_reason(reason, graph->verdict) {
			const struct node *culprit =
				cause_follows(reason->cause) && reason->culprit.actor
					? node_of(graph, reason->culprit.actor)
					: NULL;

			if (!culprit || !culprit->is_stuck)
				reason->depth = 0;
			else if (culprit->by)
				reason->depth = culprit->by->depth + 1;
			changed |= spread(graph, reason);
		}
	}
}

static void append(struct reason *root, const struct actor *actor)
{
	if (actor && (!root->chain_length || root->chain[root->chain_length - 1] != actor))
		root->chain[root->chain_length++] = actor;
}

/* Gives the reason's root the chain from here, unless it has a longer one. */
static void add_chain(struct graph *graph, struct reason *last)
{
	struct reason *root = last;

	while (root->depth)
		root = node_of(graph, root->culprit.actor)->by;
	/* Two ends that disagree keep each other waiting, which is no chain. */
	if (last != root && last->waiter == root->culprit.actor)
		return;
	if (root->cause == CAUSE_CYCLE || root->chain_length >= last->depth + 2)
		return;
	free((void *)root->chain);
	root->chain = (const struct actor **)scene_allocate(last->depth + 3, sizeof(*root->chain));
	root->chain_length = 0;
	append(root, last->waiter);
	for (; last->depth; last = node_of(graph, last->culprit.actor)->by)
		append(root, last->culprit.actor);
	append(root, root->culprit.actor);
}

#define ORDER(one, other) (((one) > (other)) - ((one) < (other)))

static int by_culprit(const void *a, const void *b)
{
	const struct reason *one = a, *other = b;

	return ORDER(one->cause, other->cause)
		       ?: ORDER((uintptr_t)one->culprit.host, (uintptr_t)other->culprit.host)
		       ?: ORDER((uintptr_t)one->culprit.actor, (uintptr_t)other->culprit.actor);
}

static int by_likelihood(const void *a, const void *b)
{
	const struct reason *one = a, *other = b;

	return ORDER(one->depth, other->depth)
		       ?: ORDER(one->cause, other->cause)
		       ?: ORDER(other->blames, one->blames)
		       ?: by_culprit(one, other)
		       ?: ORDER(other->chain_length, one->chain_length)
		       ?: ORDER(other->urgent, one->urgent)
		       ?: ORDER((uintptr_t)one->waiter, (uintptr_t)other->waiter);
}

static void sort(struct verdict *verdict)
{
	struct reason *reasons = verdict->reasons;

	qsort(reasons, verdict->count, sizeof(*reasons), by_culprit);
	for (uint32_t first = 0, end = 0; first < verdict->count; first = end) {
		uint32_t urgent = 0;

		while (end < verdict->count && blame_alike(&reasons[first], &reasons[end]))
			urgent += reasons[end++].urgent;
		for (uint32_t i = first; i < end; i++)
			reasons[i].blames = urgent;
	}
	qsort(reasons, verdict->count, sizeof(*reasons), by_likelihood);
}

void chains_follow(struct verdict *verdict)
{
	if (!verdict->count)
		return;

	struct graph graph = { .verdict = verdict,
			       .scene = verdict->scene,
			       .nodes = scene_allocate(verdict->scene->actor_count,
						       sizeof(*graph.nodes)) };

	for (const struct actor *actor; (actor = trim(&graph));)
		add_cycle(&graph, actor);
	find_depths(&graph);
	for_each_reason(reason, verdict)
		add_chain(&graph, reason);
	free(graph.nodes);
	sort(verdict);
}
