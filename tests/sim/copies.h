/* One copy between the lanes: it may be forbidden or fail halfway, and a share may come late. */
#pragma once

#include "machine.h"

void copies_begin(void);

/* Makes this lane send even short messages by reference, if the seed has it do so at all. */
void copies_add(struct process *process);

/* Whether a producer is held up in its share. Its lane does nothing else meanwhile. */
bool copies_hold_up(const struct process *process);
/* Whether any is. */
bool copies_are_late(void);
/* Lets that producer finish, or ends it where it is. */
void copies_resume(void);
void copies_kill(const struct process *process);

/* With `late`, a producer may be held up from now on. */
void copies_allow_late(bool late);

/* Whether a copy has failed in this seed, after which a READ had to be asked for again. */
bool copies_failed(void);
