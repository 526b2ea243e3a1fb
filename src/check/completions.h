/* What --strict, --check and --card make of a completion's fields. */
#pragma once

#include <infiniband/verbs.h>

#define JUNK_BYTE 0x6b

/* Gives the program the fields that the card would, and with --strict no more than is promised. */
void completion_show(struct ibv_wc *to, const struct ibv_wc *from);
/* With --strict, fills a failed completion with junk, but for the fields that are promised. */
void completion_spoil(struct ibv_wc *wc);
