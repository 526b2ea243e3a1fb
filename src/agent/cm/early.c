/* Keeps connection requests that have no listener yet, and offers them again. */
#include "agent/cm/early.h"

#include <stdlib.h>

#include "base/allowances.h"

#define MAX_EARLY 256

struct early_request {
	struct list node;
	nanos expires;
	struct route from;
	struct cm_message message;
};

static struct list requests = LIST_INIT(requests);
static uint32_t count;
static bool offering;

bool early_keep(const struct route *from, const struct cm_message *request, nanos now)
{
	bool may_wait = ALLOW_RACES && !offering && count < MAX_EARLY;
	struct early_request *early = may_wait ? malloc(sizeof(*early)) : NULL;

	if (early) {
		*early = (struct early_request){ .expires = now + LATE_LISTENER_ALLOWANCE,
						 .from = *from,
						 .message = *request };
		list_append(&requests, &early->node);
		count++;
	}
	return early;
}

nanos early_offer(struct cm *cm,
		  bool (*has_listener)(const struct route *from, const struct cm_message *request))
{
	nanos next = NEVER;

	offering = true;
	list_for_each_safe(early, &requests, struct early_request, node) {
		if (cm->now < early->expires && !has_listener(&early->from, &early->message)) {
			next = MIN(next, early->expires);
			continue;
		}
		cm_receive(cm, &early->from, &early->message);
		list_remove(&early->node);
		count--;
		free(early);
	}
	offering = false;
	return next;
}

bool early_is_offering(void)
{
	return offering;
}
