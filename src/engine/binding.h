/* Keys that work requests change: memory windows and fast regions. Each returns false to refuse. */
#pragma once

#include "engine/keys.h"

bool window_bind(const struct accessor *by, const struct wqe_bind *bind);
bool region_register(const struct accessor *by, const struct wqe_bind *bind);
bool key_invalidate(const struct accessor *by, uint32_t key);

/* For a window that is out of the table, or whose lock is held. */
void window_unbind(struct region *window);
