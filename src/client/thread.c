#include "client/thread.h"

#include <pthread.h>
#include <signal.h>

int thread_start(const char *name, void *(*function)(void *), void *argument)
{
	sigset_t blocked, saved;
	pthread_t thread;

	/* A fault that is blocked kills the process, and the guard must see ours. */
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &saved);
	int err = pthread_create(&thread, NULL, function, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (err)
		return err;
	pthread_setname_np(thread, name);
	pthread_detach(thread);
	return 0;
}
