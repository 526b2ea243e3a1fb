/* When a request's buffers become the program's again. The watches' lock is held. */
#pragma once

#include "check/watch/state.h"

/* A record for a new request, at the end of the watch's `open` ones. It has no buffers yet. */
struct watched_request *request_new(struct watch *watch);

/* Reports the buffers that have changed. */
void request_check(struct watched_request *request);

/* The program knows that the request is over. */
void request_end(struct watched_request *request);
/* The same for all of a watch's. */
void requests_end_all(struct watch *watch);

/*
 * The program has polled something from a peer, which may tell it that sends are done. A reliable
 * QP knows which of its own those can be: the ones before `answers`. On any other QP, all may be.
 */
void requests_take_news(const struct qp *from, uint32_t answers);
/* The same for a WRITE or an atomic to this QP, whose lane's lock is held. */
void requests_take_arrival(uint32_t qpn);

/* Checks each send that no poll has looked at. It may never get a completion. */
void requests_check_unseen(void);

/* For a forked child, whose buffers are its own. */
void requests_forget(struct watch *watch);

/* Sees to it that the watch has so many records. Returns false without memory. */
bool requests_grow(struct watch *watch, uint32_t capacity);
/* Frees what requests_grow() has allocated. */
void requests_free_blocks(struct watch *watch);
