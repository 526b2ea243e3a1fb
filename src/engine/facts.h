/* Describing a QP to `urnic stat` and `urnic why`. */
#pragma once

#include "abi/report.h"
#include "engine/state.h"

/* Fills in all that the engine knows. The QP remembers when its oldest request was first shown. */
void qp_describe(struct qp *qp, struct qp_facts *facts, nanos now);
