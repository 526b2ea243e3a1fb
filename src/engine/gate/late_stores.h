/*
 * --hostile: some of the bytes that arrive for a QP reach memory only later. Nothing that would
 * tell a correct program of them comes first: no ACK, no completion, no later request of the QP,
 * and not the message's last byte. Each byte is written once.
 */
#pragma once

#include "engine/gate/state.h"

static inline bool late_stores_wait(const struct qp *qp)
{
	return timer_going(&qp->gate->store_timer);
}

/* Carries out the QP's late stores. */
void late_stores_land(struct qp *qp);
/* The function of a QP's store_timer. */
void late_stores_due(struct timer *timer);

/* As key_write() and key_update(), for the host's memory. */
bool late_stores_write(struct qp *qp, const struct access *access, const void *from,
		       enum copy_mode mode);
bool late_stores_update(struct qp *qp, const struct access *access, word_update *update,
			const void *argument, uint64_t *old);

/* See gates_abandon(). */
void late_stores_abandon(struct engine *engine);

/* A request's first packet is about to be executed. */
void late_stores_begin_request(struct qp *qp, const struct packet *packet);
