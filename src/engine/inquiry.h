/*
 * A card answers for a process that is busy or stopped, and urnic cannot. So before a requester
 * counts a timeout against retry_cnt, it asks the peer's lane whether an answer is still to come.
 *
 * The question queues behind the QP's requests, and no fault strikes it. A lane that has read it
 * has therefore read them, and if it owes nothing, they were lost or refused. A lane that does not
 * read it is waited for as long as it lives. A ring shows that. In a lab, the agent of the peer's
 * host says so, by the same link, and so a link that is cut excuses nobody.
 */
#pragma once

#include "engine/by_acks.h"

/*
 * A wait for an answer, of `timeout`, is over. After VERDICT_WAIT a new one has begun.
 * VERDICT_TIMED_OUT means that the peer has no excuse.
 */
enum verdict inquiry_expired(struct qp *qp, nanos timeout);

/* Added to the next wait, from 16 ms up to 1 s. Or QPs whose retries overflow a socket would never
 * get through. */
static inline nanos inquiry_back_off(const struct qp *qp)
{
	uint8_t excuses = qp->req.inquirer.excuses;

	return excuses ? MILLISECOND << 2 * MIN(excuses + 1, 5) : 0;
}

/* The peer has answered the requests, or they have ended. */
static inline void inquiry_forget(struct qp *qp)
{
	if (unlikely(qp->req.inquirer.used))
		qp->req.inquirer = (struct inquirer){ .round = qp->req.inquirer.round,
						      .overflows = qp->req.inquirer.overflows };
}

/* For the requester's turn, while a question is `due`. Returns false if the link is full. */
bool inquiry_send(struct qp *qp);

/* Takes a question or an answer. Returns whether it was a question to a responder that owes. */
bool inquiry_receive(struct engine *engine, const struct packet *packet);

/* The answer to a question in a ring, which is what inquiry_receive() has returned there. */
void inquiry_answered(struct engine *engine, uint32_t qpn, bool owing);
