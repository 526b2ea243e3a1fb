/* The responder of a connected QP: checks each request, and executes it. */
#pragma once

#include "engine/state.h"

/* Returns whether the packet was the one expected, and was executed. A link that reports deliveries
 * may then tell the peer, so this returns false there while the packet's bytes have not landed. */
bool responder_receive(struct qp *qp, const struct packet *packet);

/* See far_calls.request_failed in engine/gate/gate.h. */
void responder_fail_late(struct qp *qp, uint32_t psn, bool is_send, bool unfinished);

/*
 * For a QP that has failed over an access. A response by reference is read later than it is sent,
 * so the same region may have ended under an earlier READ. Its repeat then gets the NAK too.
 */
void responder_refuse_earlier(struct qp *qp, const struct packet *packet);

/* Answers the request that it expects with "invalid request", and fails. */
void responder_refuse(struct qp *qp, const struct packet *packet);
