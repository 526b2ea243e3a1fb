/* Allocates it, and counts against RLIMIT_MEMLOCK what the card would pin for it. */
#include "objects/buffer.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>

#include "objects/providers/provider.h"

/* The first doorbell in a page pins it. */
static int pin_doorbell(struct buffer *buffer)
{
	uint32_t *doorbells = &buffer->owner->context->doorbells;
	struct charge page;
	int err = 0;

	if (atomic_add(doorbells, 1) % provider()->doorbells_per_page == 1)
		err = memlock_charge(&page, 1, object_verb(buffer->owner));
	if (err)
		atomic_add(doorbells, -1);
	buffer->has_doorbell = !err;
	return err;
}

static int pin(struct buffer *buffer, uint64_t pinned)
{
	if (!wary() || !settings_get()->model.is_card || !pinned)
		return 0;

	int err = memlock_charge(&buffer->charge, pinned, object_verb(buffer->owner));

	return err || !provider()->doorbells_per_page ? err : pin_doorbell(buffer);
}

/* libmlx5 has a variable for each kind of queue. Its other values allow ordinary pages. */
static bool needs_huge_pages(const struct object *owner)
{
	static const char *const variables[OBJECT_KINDS] = { [OBJECT_QP] = "MLX_QP_ALLOC_TYPE",
							     [OBJECT_SRQ] = "MLX_SRQ_ALLOC_TYPE",
							     [OBJECT_CQ] = "MLX_CQ_ALLOC_TYPE" };
	const char *type = settings_get()->mlx5dv && variables[owner->kind]
				   ? getenv(variables[owner->kind])
				   : NULL;

	return type && !strcasecmp(type, "HUGE");
}

static int take_huge_pages(struct buffer *buffer, size_t size)
{
	const int log_page = 21;
	size_t whole = align_up(size, 1UL << log_page);
	long pages = syscall(SYS_mmap, NULL, whole, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | log_page << MAP_HUGE_SHIFT,
			     -1, 0);

	if (pages == -1)
		return refuse(
			ENOMEM,
			"new %s refused: MLX_*_ALLOC_TYPE asks for huge pages, and the host has none free",
			object_kind_name(buffer->owner));
	buffer->memory = (void *)pages;
	buffer->huge_size = whole;
	return 0;
}

static int take_memory(struct buffer *buffer, struct pd *pd, size_t size)
{
	if (!(pd && pd->allocator) && needs_huge_pages(buffer->owner))
		return take_huge_pages(buffer, size);
	buffer->memory = pd && pd->allocator
				 ? pd->allocator->allocate(pd, size, buffer->owner->kind)
				 : IBV_ALLOCATOR_USE_DEFAULT;
	if (buffer->memory == IBV_ALLOCATOR_USE_DEFAULT)
		buffer->memory = aligned_alloc(CACHE_LINE, size);
	else if (buffer->memory)
		buffer->supplier = pd;
	return buffer->memory ? 0
			      : refuse(ENOMEM, "new %s refused: no memory for %zu bytes",
				       object_kind_name(buffer->owner), size);
}

int buffer_allocate(struct buffer *buffer, const struct object *owner, struct pd *pd, size_t size,
		    uint64_t pinned)
{
	*buffer = (struct buffer){ .owner = owner };

	int err =
		pin(buffer, pinned) ?: take_memory(buffer, pd, align_up(MAX(size, 1), CACHE_LINE));

	if (err)
		buffer_free(buffer);
	return err;
}

void buffer_free(struct buffer *buffer)
{
	struct charge page = { .bytes = whole_pages(1), .pid = buffer->charge.pid };
	struct pd *pd = buffer->supplier;

	if (buffer->has_doorbell &&
	    atomic_add(&buffer->owner->context->doorbells, -1) % provider()->doorbells_per_page ==
		    0)
		memlock_refund(&page);
	memlock_refund(&buffer->charge);
	if (pd)
		pd->allocator->free(pd, buffer->memory, buffer->owner->kind);
	else if (buffer->huge_size)
		sys_unmap(buffer->memory, buffer->huge_size);
	else
		free(buffer->memory);
	*buffer = (struct buffer){ .memory = NULL };
}
