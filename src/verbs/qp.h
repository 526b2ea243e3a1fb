/* What other verbs need of QPs. */
#pragma once

#include "verbs/objects.h"

/*
 * For attributes that are known to be sound. The PD and either CQ may be NULL. An XRC receive QP
 * gets no lane. The caller publishes it. Returns NULL with errno.
 */
struct verbs_qp *qp_new(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
			enum qp_kind kind);

/* The same for a work queue's transport. Returns false with errno. */
bool qp_open_work_queue(struct verbs_wq *wq, struct ibv_qp_init_attr_ex *attr);
void qp_close_work_queue(struct verbs_wq *wq);

void qp_raise(struct verbs_qp *qp, enum ibv_event_type type, struct wakeups *wakeups);

/* The wc_flags that each receive of a connected QP has. */
uint8_t qp_recv_flags(void);

/* Lets the engines reach the regions of this context's shared PDs. NULL without memory. */
struct key_table *qp_key_table(struct context *context);
