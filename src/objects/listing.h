/* Describing a context's objects, for `rdma resource`. */
#pragma once

#include "device/card.h"

/* A context's card_listener.list. */
void listing_add_context(struct card_listener *listener, struct object_listing *listing);
