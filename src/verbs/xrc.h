/* What QPs and SRQs need of XRC domains. Those that return an int return 0 or an errno. */
#pragma once

#include "verbs/objects.h"

int xrc_check_card(const char *verb);

/* For a receive QP. Returns NULL with errno. */
struct ibv_qp *xrc_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
void xrc_release_qp(struct verbs_qp *qp);

int xrc_check_srq(const struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr);
int xrc_hold_srq(struct verbs_srq *srq, struct ibv_xrcd *xrcd);
void xrc_release_srq(struct verbs_srq *srq);
