/* Notices when the main thread ends by pthread_exit(), so that ours do not keep the process alive.
 */
#include <pthread.h>

#include "client/component.h"

static pthread_key_t key;

static void on_main_exit(void *unused)
{
	(void)unused;
	components_note_main_exit();
}

static void mark_as_main(void)
{
	pthread_setspecific(key, &key);
}

static __attribute__((constructor)) void hook_main_thread(void)
{
	if (pthread_key_create(&key, on_main_exit))
		return;
	mark_as_main();
	/* In a child, the thread that forked is the main one. */
	pthread_atfork(NULL, NULL, mark_as_main);
}
