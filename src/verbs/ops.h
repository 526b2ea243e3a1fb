/* The verbs that programs reach through a context's tables. Each file fills in its own. */
#pragma once

#include "verbs/objects.h"

void query_set_ops(struct verbs_context *verbs);
void domain_set_ops(struct verbs_context *verbs);
void mr_set_ops(struct verbs_context *verbs);
void mw_set_ops(struct verbs_context *verbs);
void dm_set_ops(struct verbs_context *verbs);
void cq_set_ops(struct verbs_context *verbs);
void poll_set_ops(struct verbs_context *verbs);
void srq_set_ops(struct verbs_context *verbs);
void qp_set_ops(struct verbs_context *verbs);
void modify_set_ops(struct verbs_context *verbs);
void post_set_ops(struct verbs_context *verbs);
void flow_set_ops(struct verbs_context *verbs);
void counters_set_ops(struct verbs_context *verbs);
void wq_set_ops(struct verbs_context *verbs);
void rss_set_ops(struct verbs_context *verbs);
void tags_set_ops(struct verbs_context *verbs);
void xrc_set_ops(struct verbs_context *verbs);

/* The same, for the tables in extended CQs and QPs. */
void poll_set_cq_ops(struct ibv_cq_ex *cq, uint64_t wc_flags);
void batch_set_qp_ops(struct ibv_qp_ex *qp);
