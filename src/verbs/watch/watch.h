/*
 * The watch on the buffers that the card owns: from a request's post until the program can know
 * that it is over. It serves --check, the junk of --hostile, and the program's sanitizer or
 * valgrind.
 */
#pragma once

#include "verbs/objects.h"
#include "verbs/watch/place.h"

/* Set by watch_init() if any of those is in use. The other calls are made only then. */
extern bool watching;

/* Before each context is opened. */
void watch_init(void);

/* For a new QP or SRQ. They return false without memory. */
bool watch_qp(struct verbs_qp *qp);
bool watch_srq(struct verbs_srq *srq);
/* Frees a watch, once the card has stopped. Takes NULL too, and sets that. */
void watch_free(struct watch **watch);

/* The SRQ is about to get this depth. Returns false without memory. */
bool watch_grow_srq(struct watch *watch, uint32_t depth);

/* Before a post copies these bytes into its WQE. */
void watch_inline(uintptr_t address, size_t length) __attribute__((cold));
/* After a post, while the poster still has the queue to itself, and before the doorbell. */
void watch_sends(struct verbs_qp *qp, const struct place *place) __attribute__((cold));
void watch_receives(struct watch *watch, const struct work_queue *queue, const struct place *place)
	__attribute__((cold));

void watch_before_poll(void) __attribute__((cold));
/* Before the completion is popped. */
void watch_completion(const struct cqe *cqe) __attribute__((cold));

/* The program has moved the QP to RESET or ERR. */
void watch_stopped(struct verbs_qp *qp, enum ibv_qp_state state);

/* A region's buffers are the program's again when it is deregistered or changed. */
void watch_forget_region(const struct region *region);

/*
 * Lists the numbers of the QPs that may still have a request in the region, and returns how many.
 * That is more than `most` if any QP may.
 */
size_t watch_find_users(const struct region *region, uint32_t *users, size_t most);

/* The place of the post of the request at `position`, or an empty one. */
struct place watch_place(const struct watch *watch, uint32_t position);
