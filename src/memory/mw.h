/* Keys that work requests change: memory windows and fast regions. Each returns false to refuse. */
#pragma once

#include "memory/keys.h"

bool mw_bind(const struct accessor *by, const struct wqe_bind *bind);
bool region_register(const struct accessor *by, const struct wqe_bind *bind);
bool key_invalidate(const struct accessor *by, uint32_t key);

/* For a window that is out of the table, or whose lock is held. */
void mw_unbind(struct region *window);
