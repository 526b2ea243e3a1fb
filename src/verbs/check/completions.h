/* What --strict, --check and --card make of the program's way to read completions. */
#pragma once

#include "verbs/objects.h"

/* Gives the program the fields that the card would, and with --strict no more than is promised. */
void completion_show(struct ibv_wc *to, const struct ibv_wc *from);
/* With --strict, fills a failed completion with junk, but for the fields that are promised. */
void completion_spoil(struct ibv_wc *wc);

/* Each returns 0, or with --strict an errno. `verb` is the call that the program is making. */
int completions_check_no_batch(struct verbs_cq *cq, const char *verb);
int completions_check_batch(struct verbs_cq *cq, const char *verb);

/* Replaces the readers of fields that may hold junk, or that `wc_flags` do not ask for. */
void completions_guard_readers(struct ibv_cq_ex *cq, uint64_t wc_flags);
