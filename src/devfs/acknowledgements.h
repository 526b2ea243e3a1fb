/* For --check: rdma_cm events that the program has read, and never acknowledged. */
#pragma once

#include "devfs/ids.h"

/* Each is called only while `checking`, with ids_lock() held. */

/* The program has just been given an event of this id. */
void acknowledgements_note(struct cm_id *id, enum ucm_event type);

/* Before a destruction, after which librdmacm would wait for them. It may let go of the lock. */
void acknowledgements_await(struct cm_channel *channel, uint32_t id_number);
