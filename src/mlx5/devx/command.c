/* Reads and writes a command's fields, and finds the objects that they name. */
#include "mlx5/devx/command.h"

#include <inttypes.h>

#include "wire/bytes.h"

#define KIND(call, handle)                                                                 \
	{                                                                                  \
		.verb = #call,                                                             \
		.room = (sizeof(struct handle) + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE \
	}
#define BY_COMMAND KIND(mlx5dv_devx_obj_create, mlx5dv_devx_obj)

const struct front_end devx_front_end = {
	.kinds = {
		[OBJECT_QP] = BY_COMMAND,
		[OBJECT_SRQ] = BY_COMMAND,
		[OBJECT_MR] = BY_COMMAND,
		[OBJECT_CQ] = BY_COMMAND,
		[OBJECT_PD] = BY_COMMAND,
		[OBJECT_UMEM] = KIND(mlx5dv_devx_umem_reg, mlx5dv_devx_umem),
		[OBJECT_UAR] = KIND(mlx5dv_devx_alloc_uar, mlx5dv_devx_uar),
	},
};

int status_of_errno(int err)
{
	if (!err)
		return STATUS_OK;
	if (err == ENOMEM)
		return STATUS_LIMIT_EXCEEDED;
	return err == EIO ? STATUS_BAD_SYSTEM_STATE : STATUS_BAD_PARAMETER;
}

/* A field has 64 bits, or lies within one word of 32. */
uint64_t field_get(const uint8_t *bytes, enum field field)
{
	size_t first = field >> 8, width = field & UINT8_MAX;

	if (width == 64)
		return get64(bytes + first / 8);
	return get32(bytes + first / 32 * 4) >> (32 - first % 32 - width) & ((1ULL << width) - 1);
}

void field_set(uint8_t *bytes, enum field field, uint64_t value)
{
	size_t first = field >> 8, width = field & UINT8_MAX;

	if (width == 64) {
		put64(bytes + first / 8, value);
		return;
	}

	uint8_t *word = bytes + first / 32 * 4;
	size_t shift = 32 - first % 32 - width;
	uint64_t mask = ((1ULL << width) - 1) << shift;

	put32(word, (uint32_t)((get32(word) & ~mask) | (value << shift & mask)));
}

uint8_t *kept_context(const struct command *command)
{
	return devx_handle(command->object)->context;
}

uint32_t devx_number(const struct object *object)
{
	if (object->kind == OBJECT_QP)
		return object->number;
	if (object->kind == OBJECT_MR)
		return object->number >> KEY_TAG_BITS;
	if (object->kind != OBJECT_CQ)
		return direct_number(object);

	const struct ring_cq *ring = ring_of_cq(container_of(object, struct cq_object, object));

	return ring ? ring->number : 0;
}

/* The newest are looked at first, since a command mostly names what was just made for it. */
static int find(struct command *command, enum object_kind kind, const char *what, uint32_t number,
		struct object **found)
{
	struct context *context = command->context;
	const struct list *all = &context->objects[kind];

	*found = NULL;
	lock_take(&context->lock, RANK_OBJECTS);
	for (struct list *node = all->prev; node != all && !*found; node = node->prev)
		if (direct_number(container_of(node, struct object, node)) == number)
			*found = container_of(node, struct object, node);
	lock_release(&context->lock, RANK_OBJECTS);
	return *found ? 0
		      : fail(command, BAD_RESOURCE, "its %s is %#x, and its context has no such",
			     what, number);
}

int find_pd(struct command *command, uint32_t number, struct pd **pd)
{
	struct object *object;
	int status = find(command, OBJECT_PD, "pd", number, &object);

	*pd = status ? NULL : container_of(object, struct pd, object);
	return status;
}

int find_srq(struct command *command, uint32_t number, struct srq_object **srq)
{
	struct object *object;
	int status = find(command, OBJECT_SRQ, "SRQ or RMP", number, &object);

	*srq = status ? NULL : container_of(object, struct srq_object, object);
	return status;
}

int find_cq(struct command *command, const char *what, uint32_t number, struct cq_object **cq)
{
	const struct cq_counter *counter = cq_counter_find(command->context, number);

	*cq = counter ? load_acquire(&counter->ring)->cq : NULL;
	return counter ? 0
		       : fail(command, BAD_RESOURCE,
			      "its %s is %#x, and its context has no such CQ", what, number);
}

int find_uar(struct command *command, uint32_t number)
{
	struct object *object;

	return find(command, OBJECT_UAR, "uar_page", number, &object);
}

int find_memory(struct command *command, struct umem_part part, struct object **umem,
		struct span *span)
{
	int status = find(command, OBJECT_UMEM, part.what, part.umem, umem);

	if (status)
		return status;

	const struct region *region = &container_of(*umem, struct umem, object)->region;

	if (part.size > region->length || part.offset > region->length - part.size)
		return bad_parameter(command,
				     "it needs %" PRIu64 " bytes at offset %" PRIu64
				     " of its %s, which has %" PRIu64,
				     part.size, part.offset, part.what, region->length);
	*span = (struct span){ .address = (char *)region->base + part.offset, .region = region };
	return 0;
}

int find_record(struct command *command, uint32_t umem, uint64_t offset, struct object **found,
		struct span *span)
{
	struct umem_part part = {
		.what = "dbr_umem_id", .umem = umem, .offset = offset, .size = sizeof(struct record)
	};
	int status = find_memory(command, part, found, span);

	if (!status && (uintptr_t)span->address % sizeof(uint32_t))
		return bad_parameter(command, "its doorbell record is not aligned to 4 bytes");
	return status;
}
