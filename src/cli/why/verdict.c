/* Keeps the reasons, and folds those that differ only in their QPs. */
#include "cli/why/verdict.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/why/words.h"

#define FIRST_ROOM 16
#define BUCKETS_PER_REASON 2

static const struct {
	const char *name;
	bool follows;
} causes[] = {
#define X(constant, its_name, it_follows) { .name = (its_name), .follows = (it_follows) },
	FOR_EACH_CAUSE(X)
#undef X
};

const char *cause_name(enum cause cause)
{
	return causes[cause].name;
}

bool cause_follows(enum cause cause)
{
	return causes[cause].follows;
}

/* That of the reason which is alike, or else an empty one. */
static uint32_t *find_bucket(const struct verdict *verdict, const struct reason *reason)
{
	uint64_t seed = (uintptr_t)reason->culprit.actor + reason->cause;

	seed = next_random(&seed) ^ (uintptr_t)reason->waiter;
	for (uint64_t at = next_random(&seed);; at++) {
		uint32_t *bucket = &verdict->buckets[at % (verdict->room * BUCKETS_PER_REASON)];

		if (!*bucket)
			return bucket;

		const struct reason *other = &verdict->reasons[*bucket - 1];

		/* No two cycles have the same culprit. */
		if (blame_alike(other, reason) && other->waiter == reason->waiter)
			return bucket;
	}
}

static void grow(struct verdict *verdict)
{
	struct reason *old = verdict->reasons;

	verdict->room = MAX(2 * verdict->room, FIRST_ROOM);
	verdict->reasons = scene_allocate(verdict->room, sizeof(*old));
	free(verdict->buckets);
	verdict->buckets = scene_allocate(verdict->room, BUCKETS_PER_REASON * sizeof(uint32_t));
	for (uint32_t i = 0; i < verdict->count; i++) {
		verdict->reasons[i] = old[i];
		*find_bucket(verdict, &old[i]) = i + 1;
	}
	free(old);
}

/* A process is named in full only the first time. */
static void shorten_repeats(char *text, const struct actor *actor)
{
	const char *full = actor ? WHO(actor) : "", *brief = actor ? SHORT(actor) : "";
	char *first = actor ? strstr(text, full) : NULL;

	/* The full name begins with the brief one. */
	for (char *next; first && (next = strstr(first + 1, full));)
		memmove(next + strlen(brief), next + strlen(full), strlen(next + strlen(full)) + 1);
}

struct reason *verdict_add(struct verdict *verdict, struct reason reason, const char *format, ...)
{
	if (verdict->count == verdict->room)
		grow(verdict);

	uint32_t *bucket = find_bucket(verdict, &reason);

	if (!*bucket)
		*bucket = ++verdict->count;

	struct reason *place = &verdict->reasons[*bucket - 1];

	reason.count = ++place->count;
	if (place->text && (place->urgent || !reason.urgent))
		return place;

	char text[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	shorten_repeats(text, reason.culprit.actor);
	shorten_repeats(text, reason.peer.actor);
	*text = (char)toupper(*text);
	free(place->text);
	*place = reason;
	place->text = memcpy(scene_allocate(strlen(text) + 1, 1), text, strlen(text) + 1);
	return place;
}

void verdict_free(struct verdict *verdict)
{
	for (uint32_t i = 0; i < verdict->count; i++) {
		free(verdict->reasons[i].text);
		free((void *)verdict->reasons[i].chain);
	}
	free(verdict->reasons);
	free(verdict->buckets);
}
