/* A QP's life. */
#pragma once

#include "objects/qp_plan.h"
#include "objects/qp_state.h"

/* The enum ibv_qp_type by which programs and tools know each kind. */
extern const uint8_t qp_types[QP_KINDS];
/* The asynchronous events of a QP. A work queue has only IBV_EVENT_WQ_FATAL. */
extern const enum ibv_event_type qp_events[QP_EVENTS];

struct qp_object *qp_object_create(struct builder builder, const struct qp_plan *plan);

/* `mask` has IBV_QP_ flags. `state` gets the new one, where that is known. */
int qp_object_modify(struct qp_object *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		     enum ibv_qp_state *state);
int qp_object_limit_rate(struct qp_object *qp, const struct ibv_qp_rate_limit_attr *attr);
/* Lets a DC initiator's stream that has failed take requests again. */
int qp_object_reset_stream(struct qp_object *qp, uint16_t stream);
int qp_object_query(struct qp_object *qp, struct ibv_qp_attr *attr);
