/* This process's key table, and what its regions need of the card: its lanes and its threads. */
#pragma once

#include "memory/share/table.h"

/* NULL until the first context asks for it, and if there is no memory. */
struct key_table *regions_table(void);

/* For a new context, whose `table` and `fd` are set, and for one that closes. */
void regions_open_share(struct share *share);
void regions_close_share(struct share *share);

/* Before a region or a QP is made. In a forked child it starts what the parent had running. */
void regions_join(struct share *share);

/* Deregisters a region that another context has registered. Returns 0 or an errno. */
int regions_remove_foreign(struct share *share, uint32_t handle);

/* A region is about to get these rights, or has lost them. The first returns 0 or an errno. */
int regions_grant(uint32_t access);
void regions_withdraw(uint32_t access);
