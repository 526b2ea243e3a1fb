/* The tag list of a tag matching SRQ. */
#pragma once

#include "verbs/objects.h"

/* Returns 0 or an errno. */
int tags_check_create(const struct ibv_srq_init_attr_ex *attr);

/* Returns NULL without memory. free() ends it. */
struct tag_list *tags_new(const struct ibv_tm_cap *cap);
