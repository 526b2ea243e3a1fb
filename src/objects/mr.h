/* Memory regions and windows. */
#pragma once

#include "objects/domain.h"

struct mr {
	struct object object;
	struct region region; /* what the key table points to */
	struct pd *pd;	      /* atomic */
	uint64_t length;      /* as the program is told; atomic */
	uint32_t rkey;	      /* likewise, but fixed */
	bool can_change;      /* it is from mr_register() */
	void *mapping;	      /* our own, of the descriptor that it was made from; or NULL */
	size_t mapping_size;
};

/* Work requests bind it. */
struct mw {
	struct object object;
	struct region region; /* what the key table points to */
};

/* A block of device memory, which the program reaches only through copies and regions. */
struct dm {
	struct object object;
	char *memory;  /* pages of our own */
	size_t length; /* in bytes */
};

/* Fails for flags that are unknown, or contradict each other. */
int mr_check_access(unsigned int access);
/* EINVAL if the region is to be persistent, and its memory has no file. */
int mr_check_persistence(const struct region *region);

struct mr *mr_register(struct builder builder, struct pd *pd, void *address, size_t length,
		       uint64_t iova, unsigned int access);
/* For a region whose range is known to be sound, and whose pages need no pin. */
struct mr *mr_add(struct builder builder, struct pd *pd, const struct region *region);
struct mr *mr_create_fast(struct builder builder, struct pd *pd, uint32_t max_pages);
/* It is invalid until it has a layout. `tag` is its key's low byte. */
struct mr *mr_create_indirect(struct builder builder, struct pd *pd, uint32_t max_pieces,
			      uint8_t tag);
/* Does at once what a WQE_LAYOUT does. Returns 0 or EINVAL. */
int mr_set_layout(struct mr *mr, const struct wqe_layout *layout, const struct key_piece *pieces);
struct mr *mr_create_null(struct builder builder, struct pd *pd);
struct mr *mr_import(struct builder builder, struct pd *pd, uint32_t handle);
/* urnic maps the descriptor for itself, so the program need not, and may close it. */
struct mr *mr_register_dmabuf(struct builder builder, struct pd *pd, int fd, uint64_t offset,
			      size_t length, uint64_t iova, unsigned int access);
struct mr *mr_register_dm(struct builder builder, struct pd *pd, struct dm *dm, uint64_t offset,
			  size_t length, unsigned int access);

/* For one that `can_change`. A NULL `address` keeps its range. A refusal leaves it as it was. */
int mr_change(struct mr *mr, struct pd *pd, unsigned int access, void *address, size_t length);

/* Brings in pages of an on-demand region. */
int mr_prefetch(const struct pd *pd, enum ibv_advise_mr_advice advice, const struct ibv_sge *sge);

struct mw *mw_create(struct builder builder, struct pd *pd, enum ibv_mw_type type);

struct dm *dm_create(struct builder builder, size_t length);
struct dm *dm_import(struct builder builder, uint32_t handle);
