/* Building the netlink messages that answer one request. */
#pragma once

#include <linux/netlink.h>

#include "base/base.h"

/* No message is longer. Each is one datagram, and libmnl reads those into a page. */
#define MESSAGE_LIMIT 3776

/* Zeroed at first, but for `request` and `port`. The owner frees `bytes`. */
struct reply {
	struct nlmsghdr request; /* the header of what this answers */
	uint32_t port;		 /* the asking socket's address */
	char *bytes;		 /* whole messages, one after another */
	size_t size, capacity;	 /* of `bytes`: used, and allocated */
	size_t current;		 /* where the last message begins */
	bool failed;		 /* memory ran out, and all since was ignored */
};

/* Whether the request asks for all objects of a kind. Either half of the flag does. */
static inline bool reply_is_dump(const struct reply *reply)
{
	return reply->request.nlmsg_flags & NLM_F_DUMP;
}

/* Begins a message of the request's type. */
void reply_begin(struct reply *reply);
/* Adds bytes to the current message, and zeros up to the next multiple of 4. */
void reply_append(struct reply *reply, const void *bytes, size_t size);
/* How many more bytes the current message may take. */
size_t reply_space_left(const struct reply *reply);

/* The message that ends a dump. */
void reply_done(struct reply *reply);
/* An acknowledgement if `err` is 0. An error takes the place of all that was built. */
void reply_status(struct reply *reply, int err);

/* Each adds an attribute to the current message. */
void put_bytes(struct reply *reply, uint16_t type, const void *value, size_t size);
void put_u8(struct reply *reply, uint16_t type, uint8_t value);
void put_u32(struct reply *reply, uint16_t type, uint32_t value);
void put_u64(struct reply *reply, uint16_t type, uint64_t value);
void put_string(struct reply *reply, uint16_t type, const char *value);

/* The attributes between these two lie inside one. nest_end() takes what nest_begin() gave. */
size_t nest_begin(struct reply *reply, uint16_t type);
void nest_end(struct reply *reply, size_t nest);
