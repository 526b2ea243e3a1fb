/* Gives the memory layer its table, its way to the lanes, and the threads that work for it. */
#include "device/regions.h"

#include "base/log.h"
#include "base/sandbox.h"
#include "base/sys.h"
#include "client/component.h"
#include "client/thread.h"
#include "device/freeze.h"
#include "device/lanes.h"
#include "memory/flusher.h"
#include "memory/registry.h"
#include "memory/share/foreign.h"
#include "memory/share/members.h"

static struct key_table *table;
/* Of the open contexts. A change needs the card's mutex, which fork() takes, and the table's lock.
 */
static struct list shares = LIST_INIT(shares);

static void run_flusher(struct worker *worker)
{
	flusher_run(&worker->stopping);
}

static void wake_flusher(struct worker *worker)
{
	(void)worker;
	flusher_wake();
}

/* Under the card's mutex. The thread runs while there is a persistent region. */
static struct worker flusher = { .name = "urnic-flush", .run = run_flusher, .wake = wake_flusher };
static uint32_t persistent_regions;

static void lock(void)
{
	lock_take(&table->lock, RANK_KEYS);
}

static void unlock(void)
{
	lock_release(&table->lock, RANK_KEYS);
}

static void answer_importers(void)
{
	lock();
	list_for_each(share, &shares, struct share, node)
		registry_answer(share);
	unlock();
}

static void in_child(void)
{
	flusher.running = false;
	registry_forked(table);
}

static void make_table(void)
{
	struct key_table *made = sys_pages(sizeof(*made));

	guard_install();
	sandbox_init();
	if (!made)
		return;
	made->process = sys_random();
	made->quiesce = card_quiesce;
	made->persist = flusher_ask;
	table = made;
	pthread_atfork(NULL, NULL, in_child);
}

struct key_table *regions_table(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_table);
	return table;
}

void regions_open_share(struct share *share)
{
	share->keys = table;
	card_lock();
	lock();
	list_append(&shares, &share->node);
	unlock();
	card_unlock();
	regions_join(share);
}

void regions_close_share(struct share *share)
{
	card_lock();
	lock();
	list_remove(&share->node);
	share_leave(share);
	unlock();
	card_unlock();
	share_close(share->table);
	share->table = NULL;
}

void regions_join(struct share *share)
{
	uint64_t name = 0;
	uint32_t key = 0;

	if (load_acquire(&share->joined_as) == table->process)
		return;

	bool has_progress_thread = !component_ensure(COMPONENT_CARD);

	card_lock();
	if (has_progress_thread) {
		store_release(&card.commons.answer_requests, answer_importers);
		name = card.commons.waker.name;
		key = card.commons.waker.request_key;
	}
	if (persistent_regions && worker_start(&flusher))
		complain("cannot start the thread that writes persistent flushes");
	card_unlock();
	lock();
	share_join(share);

	struct share_member *self = share_self(share);

	if (self) {
		store_relaxed(&self->wake_key, key);
		store_release(&self->wake_name, name);
	}
	unlock();
}

/* Has the owner's progress thread call answer_importers(). Returns false if it cannot be reached.
 */
static bool make_request(uint64_t name, uint32_t key)
{
	card_lock();

	bool sent = waker_request(&card.commons.waker, name, key);

	card_unlock();
	return sent;
}

int regions_remove_foreign(struct share *share, uint32_t handle)
{
	regions_join(share);
	return foreign_region_remove(share, handle, make_request);
}

int regions_grant(uint32_t access)
{
	if (!(access & RIGHT_FLUSH_PERSISTENT))
		return 0;
	card_lock();

	int err = worker_start(&flusher);

	persistent_regions += !err;
	card_unlock();
	return err ? refuse(ENOMEM, "registration failed: cannot start the thread for its flushes")
		   : 0;
}

void regions_withdraw(uint32_t access)
{
	if (!(access & RIGHT_FLUSH_PERSISTENT))
		return;
	card_lock();
	if (!--persistent_regions)
		worker_stop(&flusher);
	card_unlock();
}
