/*
 * The receiving side of XRC. For each receive QP that sends it requests, an engine has a responder
 * of its own: a reliable QP that follows the shared record before each packet, and updates it
 * after. Only the packet with the expected PSN moves the record, and it goes to one lane, so the
 * lanes need no lock between them.
 */
#pragma once

#include "engine/xrc_state.h"

/* The responder for a request, in step with its record. NULL if the request has been dropped. */
struct qp *xrc_find_responder(struct engine *engine, const struct packet *request);

/* `request` has its RC opcode by now, and is known to come from the QP's peer. */
bool xrc_execute(struct qp *qp, const struct packet *request);

/* Brings every responder in step with its record. */
void xrc_follow_all(struct engine *engine);

/* Gives an SRQ its number, and the requests that name it. It has its domain and its CQ. */
void xrc_add_srq(struct engine *engine, struct srq *srq);
/* No responder keeps a pointer to it, or to its CQ. A message that is arriving for it fails. */
void xrc_remove_srq(struct engine *engine, const struct srq *srq);
