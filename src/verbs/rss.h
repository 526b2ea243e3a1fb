/* RSS QPs, which have no queues of their own. */
#pragma once

#include "verbs/objects.h"

/* Returns NULL with errno. */
struct ibv_qp *rss_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);

/* Once the QP has left its lane. */
void rss_release(struct verbs_qp *qp);
