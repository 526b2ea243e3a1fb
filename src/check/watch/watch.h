/*
 * The watch on the buffers that the card owns: from a request's post until the program can know
 * that it is over. It serves --check, the junk of --hostile, and the program's sanitizer or
 * valgrind.
 */
#pragma once

#include "check/watch/place.h"
#include "objects/qp_state.h"

/* Set by watch_start() if any of those is in use. The other calls are made only then. */
extern bool watching;

/* Once, before the first context is opened. Returns `watching`. */
bool watch_start(void);

/* For the inspector. Only QPs and SRQs have watches. */
bool watch_object(struct object *object);
void watch_forget_object(struct object *object);
bool watch_grow_srq(struct srq_object *srq, uint32_t depth);
void watch_stopped(struct qp_object *qp, enum ibv_qp_state state);
void watch_forget_region(const struct region *region);

/* Before a post copies these bytes into its WQE. */
void watch_inline(uintptr_t address, size_t length) __attribute__((cold));
/* After a post, while the poster still has the queue to itself, and before the doorbell. */
void watch_sends(struct qp_object *qp, const struct place *place) __attribute__((cold));
void watch_receives(struct watch *watch, const struct work_queue *queue, const struct place *place)
	__attribute__((cold));

/* The entries up to the queue's head came from a ring that the program writes, and go unwatched. */
void watch_pass_over(struct watch *watch, const struct work_queue *queue);
void watch_before_poll(void) __attribute__((cold));
/* Before the completion is popped. */
void watch_completion(const struct cqe *cqe) __attribute__((cold));

/*
 * Lists the numbers of the QPs that may still have a request in the region, and returns how many.
 * That is more than `most` if any QP may.
 */
size_t watch_find_users(const struct region *region, uint32_t *users, size_t most);

/* The place of the post of the request at `position`, or an empty one. */
struct place watch_place(const struct watch *watch, uint32_t position);
