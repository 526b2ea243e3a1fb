/* The work that a card would still finish when its program ends. */
#pragma once

/* Each stage may make work for the next. */
enum exit_stage {
	EXIT_DOORBELLS,
	EXIT_GPU,
	EXIT_CARD,
	EXIT_STAGES,
};

/* `finish` must wait only for a bounded time, and may be called more than once. */
void on_process_end(enum exit_stage stage, void (*finish)(void));

/* Runs the stages. It is a destructor, and is safe in a signal handler and after vfork(). */
void finish_work(void);
