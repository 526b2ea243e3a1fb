/*
 * The requester's short way for a small message, which takes half the instructions of the long.
 *
 * qp.fast_path_open gates it. Whatever could stand in its way only has to clear that flag: the next
 * post then takes the long way, which works the flag out afresh.
 */
#pragma once
#include "engine/state.h"

/* Sets qp.fast_path_open to what the QP's state allows. */
void fast_path_reconsider(struct qp *qp);

/*
 * Sends the one WQE that was just posted. Returns false, with nothing changed, in any but the
 * plainest case: the requester then deals with it, and with its errors.
 */
bool fast_path_send(struct qp *qp);
