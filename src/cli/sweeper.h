/* A process that tidies up when this one has ended, even by SIGKILL. */
#pragma once
#include <sys/types.h>

struct sweeper {
	pid_t pid;    /* 0 or less if there is none */
	int lifeline; /* it acts once this pipe is closed */
};

/* `sweep` runs with no descriptor open. */
struct sweeper sweeper_start(void (*sweep)(void));

/* Lets it act now, and waits for that. */
void sweeper_finish(struct sweeper *sweeper);
