/* Gives out XRC domains and receive QPs, and ends each with its last user. */
#include "agent/core/xrc.h"

#include <errno.h>
#include <fcntl.h>

#define TARGET_NUMBERS (MAX_XRC_TARGETS - FIRST_XRC_TARGET)

static bool is_used(const struct lane_id_set *users)
{
	return memcmp(users, &(struct lane_id_set){ 0 }, sizeof(*users)) != 0;
}

static uint32_t domains_end(const struct shared_xrc *xrc)
{
	return CLAMP(xrc->domains_used, 1, MAX_XRC_DOMAINS);
}

/* 0 if the file has none. */
static uint32_t find_domain(const struct shared_xrc *xrc, const struct shared_domain *wanted)
{
	for (uint32_t number = 1;
	     (wanted->file_system || wanted->inode) && number < domains_end(xrc); number++) {
		const struct shared_domain *domain = &xrc->domains[number];

		if (domain->inode == wanted->inode && domain->file_system == wanted->file_system &&
		    domain->device == wanted->device && is_used(&domain->users))
			return number;
	}
	return 0;
}

/* 0 if there is no room. */
static uint32_t new_domain(struct shared_xrc *xrc, const struct shared_domain *wanted)
{
	for (uint32_t number = 1; number < MAX_XRC_DOMAINS; number++) {
		if (!is_used(&xrc->domains[number].users)) {
			xrc->domains_used = MAX(xrc->domains_used, number + 1);
			xrc->domains[number] = *wanted;
			return number;
		}
	}
	return 0;
}

static int open_domain(struct shared_xrc *xrc, struct message_xrc *request, uint32_t device)
{
	struct shared_domain wanted = { request->file_system, request->inode, device };
	uint32_t number = find_domain(xrc, &wanted);

	/* The errors are Linux's. */
	if (number && request->open_flags & O_EXCL)
		return EINVAL;
	if (!number && !(request->open_flags & O_CREAT))
		return EAGAIN;
	request->domain = number ?: new_domain(xrc, &wanted);
	if (!request->domain)
		return ENOMEM;
	lane_id_set_add(&xrc->domains[request->domain].users, request->lane_id);
	return 0;
}

/* Numbers go round, so that a late packet does not find a new QP under an old number. */
static int create_target(struct shared_xrc *xrc, struct message_xrc *request)
{
	for (uint32_t tried = 0; tried < TARGET_NUMBERS; tried++) {
		uint32_t number = FIRST_XRC_TARGET + xrc->last_target++ % TARGET_NUMBERS;

		if (is_used(&xrc->target_users[number]))
			continue;
		xrc->targets_used = MAX(xrc->targets_used, number + 1);
		lane_id_set_add(&xrc->target_users[number], request->lane_id);
		xrc_reset(&xrc->targets[number]);
		store_release(&xrc->targets[number].domain, request->domain);
		request->target = number;
		return 0;
	}
	return ENOMEM;
}

static void release_target(struct shared_xrc *xrc, uint32_t number, uint32_t lane_id)
{
	struct xrc_target *target = &xrc->targets[number];

	lane_id_set_remove(&xrc->target_users[number], lane_id);
	if (target->domain && !is_used(&xrc->target_users[number])) {
		xrc_reset(target);
		store_release(&target->domain, 0);
	}
}

static void release_domain(struct shared_xrc *xrc, uint32_t number, uint32_t lane_id)
{
	for (uint32_t i = FIRST_XRC_TARGET; i < MIN(xrc->targets_used, MAX_XRC_TARGETS); i++)
		if (xrc->targets[i].domain == number)
			release_target(xrc, i, lane_id);
	lane_id_set_remove(&xrc->domains[number].users, lane_id);
}

int xrc_serve(struct shared_state *state, struct message_xrc *request)
{
	struct shared_xrc *xrc = &state->xrc;

	if (request->what == XRC_OPEN_DOMAIN)
		return open_domain(xrc, request, state->lanes[request->lane_id].device);
	if (request->domain >= domains_end(xrc) ||
	    !lane_id_set_has(&xrc->domains[request->domain].users, request->lane_id))
		return EPERM;
	if (request->what == XRC_CREATE_TARGET)
		return create_target(xrc, request);
	if (request->what == XRC_CLOSE_DOMAIN) {
		release_domain(xrc, request->domain, request->lane_id);
		return 0;
	}
	if (request->what > XRC_CLOSE_TARGET || request->target >= MAX_XRC_TARGETS ||
	    xrc->targets[request->target].domain != request->domain)
		return EINVAL;
	if (request->what == XRC_OPEN_TARGET)
		lane_id_set_add(&xrc->target_users[request->target], request->lane_id);
	else
		release_target(xrc, request->target, request->lane_id);
	return 0;
}

void xrc_forget_lane(struct shared_xrc *xrc, uint32_t lane_id)
{
	for (uint32_t number = FIRST_XRC_TARGET; number < MIN(xrc->targets_used, MAX_XRC_TARGETS);
	     number++)
		release_target(xrc, number, lane_id);
	for (uint32_t number = 1; number < domains_end(xrc); number++)
		lane_id_set_remove(&xrc->domains[number].users, lane_id);
}
