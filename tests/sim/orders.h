/* The order in which bytes are read and land, where the other process makes the copy. */
#pragma once

#include "machine.h"

/* The server's memory keeps changing. No READ may see it older than an earlier READ did. */
void orders_of_reads(struct process *asking, struct process *serving);

/* None of a WRITE's last 8 bytes lands before an earlier one, and none at all after its end. */
void orders_in_a_write(struct process *asking, struct process *serving);

/* A QP ends while its peer is held up in a copy. Once it has its memory back, nothing touches that.
 */
void orders_at_an_end(struct process *asking, struct process *serving);
