/* Keys that work requests change: windows, fast regions and indirect keys. False is a refusal. */
#pragma once

#include "memory/keys.h"

/* Points a window at a part of a plain region. A length of 0 unbinds a type 1 window. */
bool mw_bind(const struct accessor *by, const struct wqe_bind *bind);
/* Gives a fast region its pages. */
bool region_register(const struct accessor *by, const struct wqe_bind *bind);
/* Changes an indirect key. A refusal leaves it as it was. */
bool key_set_layout(const struct accessor *by, const struct wqe_layout *layout,
		    const struct key_piece *pieces);
/* The same for one whose lock is held. */
bool indirect_change(const struct accessor *by, struct region *region,
		     const struct wqe_layout *layout, const struct key_piece *pieces);
/* Makes any but a type 1 window unusable until it is bound, registered or changed again. */
bool key_invalidate(const struct accessor *by, uint32_t key);

/* For a window that is out of the table, or whose lock is held. */
void mw_unbind(struct region *window);
