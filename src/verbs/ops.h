/* The verbs that programs reach through a context's tables. Each file fills in its own. */
#pragma once

#include "verbs/handles.h"

void query_set_ops(struct verbs_context *verbs);
void domain_set_ops(struct verbs_context *verbs);
void mr_set_ops(struct verbs_context *verbs);
void cq_set_ops(struct verbs_context *verbs);
void poll_set_ops(struct verbs_context *verbs);
void srq_set_ops(struct verbs_context *verbs);
void qp_set_ops(struct verbs_context *verbs);
void post_set_ops(struct verbs_context *verbs);
void flow_set_ops(struct verbs_context *verbs);
void wq_set_ops(struct verbs_context *verbs);
void tags_set_ops(struct verbs_context *verbs);

/* The same, for the tables in extended CQs and QPs. */
void poll_set_cq_ops(struct ibv_cq_ex *cq, uint64_t wc_flags);
void batch_set_qp_ops(struct verbs_qp *qp);

/* A work queue has this verb in its handle. */
int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
