/* Protection, thread and parent domains. */
#pragma once

#include "objects/object.h"

struct td {
	struct object object;
	lane_set lanes; /* of its QPs */
};

/* A protection domain, or a parent domain. */
struct pd {
	struct object object;
	struct pd *protection; /* itself, or a parent domain's PD */
	/* A parent domain's. Either may be NULL. */
	struct td *td;
	const struct queue_allocator *allocator;
};

/* The program's own supply of memory for the queues of a parent domain's objects. */
struct queue_allocator {
	/* The memory is aligned to a cache line. It may also be IBV_ALLOCATOR_USE_DEFAULT. */
	void *(*allocate)(struct pd *pd, size_t size, enum object_kind kind);
	void (*free)(struct pd *pd, void *memory, enum object_kind kind);
};

struct pd *pd_create(struct builder builder);
struct pd *pd_import(struct builder builder, uint32_t handle);
struct td *td_create(struct builder builder);
struct pd *parent_domain_create(struct builder builder, struct pd *pd, struct td *td,
				const struct queue_allocator *allocator);

/* The key table, in which engines from now on find the regions of this context's shared PDs too. */
struct key_table *shared_key_table(struct context *context);
