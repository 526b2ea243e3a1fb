/* `urnic why` in sentences. However large the job, they fit on a screen. */
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "abi/lab_state.h"
#include "abi/settings.h"
#include "cli/why/output.h"
#include "cli/why/words.h"

#define MOST_REASONS 8
#define MOST_NAMES 4
#define MOST_LINKS 8
#define INDENT 3

/* Breaks the lines only for a terminal, so that a log has each paragraph on one. */
static void print_paragraph(const char *text)
{
	struct winsize window = { 0 };

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
	for (size_t room = MAX(window.ws_col, 40) - INDENT; window.ws_col && strlen(text) > room;) {
		const char *space = memrchr(text, ' ', room + 1);

		if (!space)
			break;
		printf("%.*s\n%*s", (int)(space - text), text, INDENT, "");
		text = space + 1;
	}
	puts(text);
}

struct paragraph {
	char text[8192];
};

static PRINTF(2) void say(struct paragraph *paragraph, const char *format, ...)
{
	size_t used = strlen(paragraph->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(paragraph->text + used, sizeof(paragraph->text) - used, format, arguments);
	va_end(arguments);
}

static void print_chain(const struct reason *root)
{
	struct paragraph chain = { "" };
	bool is_cycle = root->cause == CAUSE_CYCLE;
	uint32_t length = root->chain_length + is_cycle;

	if (length < 3)
		return;
	say(&chain, "The %s: %s", is_cycle ? "cycle" : "chain", SHORT(root->chain[0]));
	for (uint32_t i = 1; i < length; i++) {
		uint32_t skipped =
			length > MOST_LINKS && i == MOST_LINKS / 2 ? length - MOST_LINKS : 0;

		i += skipped;
		say(&chain, i == 1 ? " waits" : ", which waits");
		if (skipped)
			say(&chain, " through %u more", skipped);
		say(&chain, " for %s", SHORT(root->chain[i % root->chain_length]));
	}
	say(&chain, ".");
	printf("%*s", INDENT, "");
	print_paragraph(chain.text);
}

/* These `count` reasons have one cause and one culprit. */
static void print_reason(uint32_t number, const struct reason *first, uint32_t count)
{
	struct paragraph paragraph = { "" };
	const struct actor *others[MOST_NAMES];
	uint32_t waiters = 0;

	say(&paragraph, "%s", first->text);
	if (first->count > 1)
		say(&paragraph, " There %s %u more like this.", first->count > 2 ? "are" : "is",
		    first->count - 1);
	for (const struct reason *other = first + 1; other < first + count; other++)
		if (other->waiter && waiters++ < MOST_NAMES)
			others[waiters - 1] = other->waiter;
	for (uint32_t i = 0; i < MIN(waiters, MOST_NAMES); i++)
		say(&paragraph, "%s%s",
		    !i		       ? " The same goes for "
		    : i + 1 == waiters ? " and "
				       : ", ",
		    SHORT(others[i]));
	if (waiters > MOST_NAMES)
		say(&paragraph, " and %u more", waiters - MOST_NAMES);
	if (waiters)
		say(&paragraph, ".");
	printf("%u. ", number);
	print_paragraph(paragraph.text);
	print_chain(first);
}

static void print_reasons(const struct verdict *verdict)
{
	const struct reason *reasons = verdict->reasons;
	uint32_t shown = 0, first = 0;

	puts("Something is stuck. The likeliest cause comes first.\n");
	for (uint32_t end = 0; first < verdict->count && shown < MOST_REASONS; first = end) {
		while (end < verdict->count && blame_alike(&reasons[first], &reasons[end]))
			end++;
		print_reason(++shown, &reasons[first], end - first);
	}
	if (first < verdict->count)
		printf("\n`urnic why --json` has these and %u more.\n", verdict->count - first);
}

static void print_doing(const struct scene *scene, enum doing doing)
{
	struct paragraph paragraph = { "" };
	uint32_t count = 0, named = 0;

	for_each_actor(actor, scene)
		count += actor->doing == doing;
	for_each_actor(actor, scene) {
		if (actor->doing != doing || named == MOST_NAMES)
			continue;
		named++;
		say(&paragraph, "%s%s",
		    named == 1	     ? ""
		    : named == count ? " and "
				     : ", ",
		    WHO(actor));
	}
	if (count > named)
		say(&paragraph, " and %u more", count - named);
	say(&paragraph, " %s.", doing_words(doing, count > 1));
	if (count) {
		printf("%*s", INDENT, "");
		print_paragraph(paragraph.text);
	}
}

static void print_untaken_cq(const struct scene *scene, const struct actor *actor,
			     const struct cq_facts *cq)
{
	const struct end *end = scene_find_qp(scene, actor->host, cq->qpn);
	struct paragraph paragraph = { "" };

	say(&paragraph, "CQ %u of %s holds %u completion%s of QP %#x", cq->number, WHO(actor),
	    cq->unpolled, plural(cq->unpolled), cq->qpn);
	if (cq->unread_events)
		say(&paragraph, ", and has an unread event");
	else if (cq->channel >= 0 && !cq->arm)
		say(&paragraph, ", and is not armed");
	say(&paragraph, ".");
	if (end && cq->unpolled > cq->receives && end->now->send_depth &&
	    end->now->send_used >= end->now->send_depth)
		say(&paragraph,
		    " The send queue is full, so each post fails until the CQ is polled.");
	printf("%*s", INDENT, "");
	print_paragraph(paragraph.text);
}

/* A healthy program may come for these later, so they are no reasons. */
static void print_untaken(const struct scene *scene)
{
	uint32_t count = 0;

	for_each_actor(actor, scene) {
		for (uint32_t i = 0; actor->still && i < actor->now->cq_count; i++) {
			if (!scene_left_since(actor, &actor->now->cqs[i]))
				continue;
			if (!count)
				puts("If the job hangs all the same, look at what nobody has polled:");
			if (count++ < MOST_REASONS)
				print_untaken_cq(scene, actor, &actor->now->cqs[i]);
		}
	}
	if (count > MOST_REASONS)
		printf("%*s`urnic stat` has these CQs and %u more.\n", INDENT, "",
		       count - MOST_REASONS);
}

/* The user may well have meant another job, so this is no clean bill of health. */
static void print_nobody(void)
{
	const char *name = settings_get()->instance.name;

	if (lab) {
		puts("No program in this lab is using urnic.");
		return;
	}
	printf(*name ? "No program is using the instance '%s'"
		     : "No program is using the default instance",
	       name);
	puts(" of this user and network namespace. If the job has another, name it with --instance or --group.");
}

void verdict_print(const struct verdict *verdict)
{
	const struct scene *scene = verdict->scene;
	uint32_t moving = 0;

	for_each_actor(actor, scene)
		moving += !actor->still;
	if (verdict->count) {
		print_reasons(verdict);
	} else if (!scene->actor_count) {
		print_nobody();
	} else if (moving) {
		printf("Nothing is stuck. The QPs of %u of %u process%s are making progress.\n",
		       moving, scene->actor_count, scene->actor_count > 1 ? "es" : "");
	} else {
		/* A job that hangs all the same is waiting for one of these to send. */
		printf("Nothing is stuck in the device, which is idle: no QP has moved for %.1f s.\n",
		       (double)scene->span / SECOND);
		for (enum doing doing = 0; doing < DOINGS; doing++)
			print_doing(scene, doing);
	}
	if (!verdict->count)
		print_untaken(scene);
}
