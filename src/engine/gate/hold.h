/* What the rest of this folder needs of `urnic fault hold`. */
#pragma once

#include "engine/gate/state.h"

/* Throws away the packets that were kept. */
void hold_forget(struct qp *qp);
