/* For --strict and --check: the mistakes around ibv_start_poll(). */
#pragma once

#include "verbs/handles.h"

/* Each returns 0, or with --strict an errno. `verb` is the call that the program is making. */
int poll_check_no_batch(struct verbs_cq *cq, const char *verb);
int poll_check_batch(struct verbs_cq *cq, const char *verb);

/* Replaces the readers of fields that may hold junk, or that `wc_flags` do not ask for. */
void poll_guard_readers(struct ibv_cq_ex *cq, uint64_t wc_flags);
