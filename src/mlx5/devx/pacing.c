/* Keeps the table of packet pacing entries. A QP copies its entry, and is paced by itself. */
#include "mlx5/devx/pacing.h"

#include "base/identity.h"
#include "wire/bytes.h"

#define ENTRIES 1024
#define CONTEXT_BYTES 48
#define BURST_AT 4
#define PORT_KBPS (PORT_GBPS * 1000000U)

/* No entry has the index 0. */
static struct pacing {
	struct mlx5dv_pp shown;
	const struct context *context; /* NULL if it is free; atomic */
	struct ibv_qp_rate_limit_attr limit;
} entries[ENTRIES];

/* Every index is a dedicated one. */
EXPORT struct mlx5dv_pp *mlx5dv_pp_alloc(struct ibv_context *context, size_t pp_context_sz,
					 const void *pp_context, uint32_t flags)
{
	uint8_t bytes[CONTEXT_BYTES] = { 0 };
	int err = direct_check(__func__, context);

	if (err)
		return null_with(err);
	if (flags & ~MLX5DV_PP_ALLOC_FLAGS_DEDICATED_INDEX || !pp_context_sz ||
	    pp_context_sz > CONTEXT_BYTES)
		return refuse_null(
			EINVAL,
			"mlx5dv_pp_alloc refused: unknown flags, or a context of not 1 to %d bytes",
			CONTEXT_BYTES);
	memcpy(bytes, pp_context, pp_context_sz);
	if (get32(bytes) > PORT_KBPS)
		return refuse_null(EINVAL,
				   "mlx5dv_pp_alloc refused: %u kb/s exceed the port's rate",
				   get32(bytes));
	for (struct pacing *entry = entries + 1; entry < entries + ENTRIES; entry++) {
		if (!__atomic_compare_exchange_n(&entry->context, &(const struct context *){ NULL },
						 to_context(context), false, __ATOMIC_ACQUIRE,
						 __ATOMIC_RELAXED))
			continue;
		entry->shown.index = (uint16_t)(entry - entries);
		entry->limit =
			(struct ibv_qp_rate_limit_attr){ .rate_limit = get32(bytes),
							 .max_burst_sz = get32(bytes + BURST_AT) };
		return &entry->shown;
	}
	return refuse_null(ENOMEM, "mlx5dv_pp_alloc refused: a process has at most %d entries",
			   ENTRIES - 1);
}

EXPORT void mlx5dv_pp_free(struct mlx5dv_pp *pp)
{
	store_release(&container_of(pp, struct pacing, shown)->context, NULL);
}

int find_pacing(struct command *command, uint32_t index, struct ibv_qp_rate_limit_attr *limit)
{
	if (index >= ENTRIES ||
	    (index && load_acquire(&entries[index].context) != command->context))
		return fail(command, BAD_RESOURCE,
			    "its packet_pacing_rate_limit_index is %u, and its context has no such",
			    index);
	*limit = entries[index].limit;
	return STATUS_OK;
}
