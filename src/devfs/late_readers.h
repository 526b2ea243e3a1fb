/*
 * Waiting for a thread that is late in reading its channel. base/allowances.h says which programs
 * need that. Each function needs ids_lock(), and lets go of it while it waits.
 */
#pragma once

#include "devfs/ids.h"

/* Call these when a thread asks for an event, and when it has got one, with or without a wait. */
void reader_arrives(struct cm_channel *channel);
void reader_leaves(struct cm_channel *channel, enum ucm_event event, bool waited);

/* Before a channel is closed. The caller holds a use of it. */
void await_returning_reader(struct cm_channel *channel);

/* Before the id with this number loses its unread events. It may be gone afterwards. */
void await_polling_reader(struct cm_channel *channel, uint32_t id_number);
