/* The kernel's copies between processes: they may be forbidden, fail halfway, or come late. */
#pragma once

#include "machine.h"

void copies_begin(void);

/* Makes this lane send even short messages by reference, if the seed has it do so at all. */
void copies_add(struct process *process);

/* A producer that was stopped just before it copied its share makes that call now. */
void copies_resume(void);

/* Whether a copy has failed in this seed, after which a READ had to be asked for again. */
bool copies_failed(void);
