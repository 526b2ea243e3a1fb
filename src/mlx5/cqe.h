/* A completion in the card's layout. */
#pragma once
#include "mlx5/rings.h"

/* Fills in all but the owner bit. The completion's queue cannot end meanwhile. */
void cqe_translate(const struct cqe *cqe, struct mlx5_cqe64 *entry);

/* Reads an entry back: its QP, its status, whether it is a receive, and its counter as the wr_id.
 */
struct ibv_wc cqe_summarise(const struct mlx5_cqe64 *entry);
