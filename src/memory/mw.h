/* Keys that work requests change: memory windows and fast regions. Each returns false to refuse. */
#pragma once

#include "memory/keys.h"

/* Points a window at a part of a plain region. A length of 0 unbinds a type 1 window. */
bool mw_bind(const struct accessor *by, const struct wqe_bind *bind);
/* Gives a fast region its pages. */
bool region_register(const struct accessor *by, const struct wqe_bind *bind);
/* Makes a type 2 window or a fast region unusable until it is bound or registered again. */
bool key_invalidate(const struct accessor *by, uint32_t key);

/* For a window that is out of the table, or whose lock is held. */
void mw_unbind(struct region *window);
