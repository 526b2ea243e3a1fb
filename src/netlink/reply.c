/* Appends netlink headers and attributes to a reply, whose buffer grows as needed. */
#include "netlink/reply.h"

#include <stdlib.h>
#include <string.h>

static struct nlmsghdr *current_header(const struct reply *reply)
{
	return (void *)(reply->bytes + reply->current);
}

void reply_append(struct reply *reply, const void *bytes, size_t size)
{
	size_t end = reply->size + NLMSG_ALIGN(size);

	if (end > reply->capacity && !reply->failed) {
		char *larger = realloc(reply->bytes, 2 * end);

		reply->failed = !larger;
		if (larger) {
			reply->bytes = larger;
			reply->capacity = 2 * end;
		}
	}
	if (reply->failed)
		return;
	memset(reply->bytes + reply->size, 0, end - reply->size);
	memcpy(reply->bytes + reply->size, bytes, size);
	reply->size = end;
	current_header(reply)->nlmsg_len = (uint32_t)(end - reply->current);
}

static void begin(struct reply *reply, uint16_t type, uint16_t flags)
{
	struct nlmsghdr header = { 0, type, flags, reply->request.nlmsg_seq, reply->port };

	reply->current = reply->size;
	reply_append(reply, &header, sizeof(header));
}

void reply_begin(struct reply *reply)
{
	begin(reply, reply->request.nlmsg_type, reply_is_dump(reply) ? NLM_F_MULTI : 0);
}

size_t reply_space_left(const struct reply *reply)
{
	return MESSAGE_LIMIT - MIN(reply->size - reply->current, MESSAGE_LIMIT);
}

void reply_done(struct reply *reply)
{
	begin(reply, NLMSG_DONE, NLM_F_MULTI);
	reply_append(reply, &(int){ 0 }, sizeof(int));
}

void reply_status(struct reply *reply, int err)
{
	struct nlmsgerr status = { -err, reply->request };

	if (err) {
		reply->size = 0;
		reply->failed = false;
	}
	/* The flag says that only the request's header is quoted. */
	begin(reply, NLMSG_ERROR, NLM_F_CAPPED);
	reply_append(reply, &status, sizeof(status));
}

void put_bytes(struct reply *reply, uint16_t type, const void *value, size_t size)
{
	reply_append(reply, &(struct nlattr){ (uint16_t)(NLA_HDRLEN + size), type }, NLA_HDRLEN);
	reply_append(reply, value, size);
}

void put_u8(struct reply *reply, uint16_t type, uint8_t value)
{
	put_bytes(reply, type, &value, sizeof(value));
}

void put_u32(struct reply *reply, uint16_t type, uint32_t value)
{
	put_bytes(reply, type, &value, sizeof(value));
}

void put_u64(struct reply *reply, uint16_t type, uint64_t value)
{
	put_bytes(reply, type, &value, sizeof(value));
}

void put_string(struct reply *reply, uint16_t type, const char *value)
{
	put_bytes(reply, type, value, strlen(value) + 1);
}

size_t nest_begin(struct reply *reply, uint16_t type)
{
	size_t nest = reply->size;

	put_bytes(reply, type, "", 0);
	return nest;
}

void nest_end(struct reply *reply, size_t nest)
{
	if (!reply->failed)
		((struct nlattr *)(void *)(reply->bytes + nest))->nla_len =
			(uint16_t)(reply->size - nest);
}
