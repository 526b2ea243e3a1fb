/*
 * Verbs that we lack. They are exported all the same, since libibverbs' own would crash on our
 * objects. No header is included: they ignore their arguments, and many are newer than ours.
 */
#include "base/log.h"

#define LACKS(type, name, result)                                        \
	EXPORT type name(void);                                          \
	type name(void)                                                  \
	{                                                                \
		errno = refuse(EOPNOTSUPP, #name "() is not supported"); \
		return result;                                           \
	}

#define RETURNS_NULL(name) LACKS(void *, name, NULL)
#define RETURNS_ERRNO(name) LACKS(int, name, EOPNOTSUPP)
#define RETURNS_MINUS_ONE(name) LACKS(int, name, -1)

/* clang-format off */

/* Exporting device memory, and DMA handles. */
RETURNS_MINUS_ONE(ibv_dm_export_dmabuf_fd)
RETURNS_NULL(ibv_alloc_dmah)
RETURNS_ERRNO(ibv_dealloc_dmah)

/* Completion counters. */
RETURNS_ERRNO(_ibv_query_comp_cntr_caps)
RETURNS_NULL(ibv_create_comp_cntr)
RETURNS_ERRNO(ibv_destroy_comp_cntr)
RETURNS_ERRNO(ibv_set_comp_cntr)
RETURNS_ERRNO(ibv_set_err_comp_cntr)
RETURNS_ERRNO(ibv_inc_comp_cntr)
RETURNS_ERRNO(ibv_inc_err_comp_cntr)
RETURNS_ERRNO(ibv_read_comp_cntr)
RETURNS_ERRNO(ibv_read_err_comp_cntr)
RETURNS_ERRNO(ibv_qp_attach_comp_cntr)
