/*
 * On Linux a QP, an address handle or an rdma_cm id uses its GID's slot in the table. An address
 * that is removed meanwhile comes back in another slot, and a program that has cached its index
 * fails. --strict does the same. Otherwise the address returns to its slot, and --check names the
 * use of the old index. A slot is a place in the `gids` of a whole port info: see port_info_slot().
 */
#pragma once

#include "abi/port_info.h"

/* Zeroed, it uses none. */
struct gid_use {
	uint8_t slot_plus_one;
};

/* Gives up what it used. A `slot` of -1 is none. */
void gid_use_set(struct gid_use *use, int slot);

/* A bit for each slot that no new GID may take. */
uint32_t gid_slots_reserved(void);

/* The table changes. Its lock is held. */
void gid_slots_note_change(const struct port_info *before, const struct port_info *after);

/* The program has read this slot, or with -1 any of them, and so knows what is there now. */
void gid_slot_note_read(int slot);

/* The program sends from `index` of its device, which is `slot`. Returns 0 or an errno. */
int gid_slot_check(int slot, unsigned int index);
