/* Notes which thread reads a channel and how, and gives it time before its event is taken away. */
#include "devfs/late_readers.h"

#include <fcntl.h>

#include "base/allowances.h"
#include "base/sys.h"

/* Naps are counted, and not the clock's time, so that busy cores make an allowance longer. */
#define NAP MILLISECOND

void reader_arrives(struct cm_channel *channel)
{
	channel->returning = 0;
}

void reader_leaves(struct cm_channel *channel, enum ucm_event event, bool waited)
{
	channel->has_waited |= waited;
	channel->poller = waited ? 0 : pthread_self();
	if (event == UCM_DISCONNECTED && channel->has_waited)
		channel->returning = pthread_self();
}

static bool is_another(pthread_t thread)
{
	return thread && !pthread_equal(thread, pthread_self());
}

static void nap(void)
{
	ids_unlock();
	sys_sleep(NAP);
	ids_lock();
}

void await_returning_reader(struct cm_channel *channel)
{
	for (nanos left = RETURNING_READER_ALLOWANCE; left && is_another(channel->returning);
	     left -= NAP)
		nap();
}

static bool poller_may_be_woken(const struct cm_channel *channel, const struct cm_id *id)
{
	return id && !list_empty(&id->events) && is_another(channel->poller) &&
	       !(fcntl(channel->events.bell.fd, F_GETFL) & O_NONBLOCK);
}

void await_polling_reader(struct cm_channel *channel, uint32_t id_number)
{
	for (nanos left = POLLING_READER_ALLOWANCE;
	     poller_may_be_woken(channel, id_find(channel, id_number)); left -= NAP) {
		/* It does not poll after all, so the next destruction need not wait. */
		if (!left) {
			channel->poller = 0;
			return;
		}
		nap();
	}
}
