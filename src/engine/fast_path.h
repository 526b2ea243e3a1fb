/* The requester's short way for a small message, which takes half the instructions of the long. */
#pragma once
#include "engine/state.h"

/*
 * Sends the one WQE that was just posted. Returns false, with nothing changed, in any but the
 * plainest case: the requester then deals with it, and with its errors.
 */
bool fast_path_send(struct qp *qp);
