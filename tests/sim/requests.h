/* Makes up work requests, good and bad, and records for the model what each must do. */
#pragma once

#include "hosts.h"

void requests_begin(void);

/* Fills in the end's next send. */
void request_invent(struct end *end, struct send_wqe *wqe);
void receive_invent(struct end *end, struct recv_wqe *wqe);
