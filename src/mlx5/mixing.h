/* Verbs that post to a QP whose rings the program has too. */
#pragma once
#include <infiniband/verbs.h>

/* From now on, each verb that posts to this QP takes its turn among the entries of the rings. */
void mixing_start(struct ibv_qp *qp);
