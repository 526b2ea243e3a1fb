/*
 * Verbs that we lack. They are exported all the same, since libibverbs' own would crash on our
 * objects. No header is included: they ignore their arguments, and many are newer than ours.
 */
#include "verbs/unsupported.h"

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
