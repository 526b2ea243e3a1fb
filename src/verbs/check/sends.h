/*
 * --check on send queues. A card may read a buffer at any time until its completion is polled, so
 * each buffer's CRC is taken at the post, and again at the next poll and at the completion.
 */
#pragma once
#include "verbs/objects.h"

/* Each is called only while `checking`. */

void check_sends_init(void);

/* Returns false without memory. */
bool check_watch(struct verbs_qp *qp);
void check_unwatch(struct verbs_qp *qp);

/* Comes before the doorbell, while the poster has the queue to itself. */
void check_posted(struct verbs_qp *qp) __attribute__((cold));
/* The QP has gone to RESET, and its requests with it. */
void check_reset(struct verbs_qp *qp);

void check_before_poll(void) __attribute__((cold));
void check_after_poll(const struct verbs_cq *cq) __attribute__((cold));

/* A deregistered buffer is the program's again. */
void check_forget_key(uint32_t key);
