/* Runs each part's last work, in order. */
#include "client/exit.h"

#include "base/lock.h"
#include "client/fork.h"

static void (*stages[EXIT_STAGES])(void);

void on_process_end(enum exit_stage stage, void (*finish)(void))
{
	store_release(&stages[stage], finish);
}

__attribute__((destructor)) void finish_work(void)
{
	if (memory_is_borrowed() || reentered())
		return;
	for (int stage = 0; stage < EXIT_STAGES; stage++) {
		void (*finish)(void) = load_acquire(&stages[stage]);

		if (finish)
			finish();
	}
}
