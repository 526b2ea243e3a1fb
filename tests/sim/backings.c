#include "backings.h"

#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "kernel.h"
#include "memory/mw.h"
#include "memory/pin/departure.h"
#include "memory/registry.h"
#include "memory/share/foreign.h"
#include "memory/share/members.h"

#define PAGES 4
#define MAX_PAGE 65536
#define USERS 3 /* the owner's engine, and the importers */
#define MAX_LENGTH 300
#define POISON 0xee
#define PD_HANDLE 7
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | REMOTE_RIGHTS)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define MAX_STEPS 200000

/* A process, whose address also serves as its PD. */
static struct user {
	struct key_table keys;
	struct share share;
	struct thread *thread;
	uint32_t stopped_for; /* steps */
	bool dead;
} users[USERS], *const owner = users;

static struct {
	size_t page;
	int fd;
	uint8_t *home; /* the program's pages, and behind them as many for mremap() to move them to
			*/
	struct region region, window;
	struct thread *answerer;
	bool on_demand, shared;
	bool given_up[PAGES]; /* that address now has other memory, which is full of POISON */
	bool moved[PAGES];    /* the program has the page at its second address */
	bool is_protected;
	bool ending, ended; /* a deregistration has begun, and has returned */
	bool importer_ends;
	/* What each byte holds. After a WRITE that did not end, it may be `other` instead. */
	uint8_t wanted[PAGES * MAX_PAGE], other[PAGES * MAX_PAGE];
} the;

static uint8_t *page_at(uint32_t index)
{
	return the.home + index * the.page;
}

static void map_poison(uint8_t *at, size_t length)
{
	require(mmap(at, length, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == at,
		"the simulator cannot map a page");
	memset(at, POISON, length);
}

static void check_poison(void)
{
	for (uint32_t i = 0; i < PAGES; i++)
		if (the.given_up[i] && (*page_at(i) != POISON ||
					memcmp(page_at(i), page_at(i) + 1, the.page - 1) != 0))
			fail("page %u was written after the program had it back", i);
}

static void check_bytes(const uint8_t *seen, size_t at, size_t length, const char *who)
{
	if (!memcmp(seen, the.wanted + at, length))
		return;
	for (size_t i = 0; i < length; i++)
		require(seen[i] == the.wanted[at + i] || seen[i] == the.other[at + i],
			"%s: byte %zu of the region: expected %#x, saw %#x", who, at + i,
			the.wanted[at + i], seen[i]);
}

/* Whether it may fail, with the region as it is now. */
static bool may_fail(const struct user *user)
{
	struct share_span spans[SHARE_SPANS];
	uint64_t shown = 0;

	if (the.ending || owner->dead || user == owner)
		return the.ending || owner->dead;
	pin_describe(&the.region, spans);
	for (int i = 0; i < SHARE_SPANS; i++)
		shown += spans[i].length;
	return shown < the.region.length;
}

static uint64_t add_one(uint64_t old, const void *unused)
{
	(void)unused;
	return old + 1;
}

/* Each user has bytes of its own, on both sides of a page's edge. Returns false once it is refused.
 */
static bool access_once(struct user *user)
{
	struct accessor by = { .table = &user->keys, .pd = user };
	uint32_t length = between(1, MAX_LENGTH), way = between(0, user == owner ? 2 : 1);
	size_t at = (size_t)(user - users + 1) * the.page - between(0, MAX_LENGTH);
	struct access access = { .by = &by, .what = "access", .key = the.region.key };
	uint8_t data[MAX_LENGTH];
	bool was_ended = the.ended, excused = may_fail(user), done;
	uint64_t word;

	if (way == 2) {
		at -= at % sizeof(word);
		length = sizeof(word);
	}
	if (user == owner && the.window.valid && one_in(2))
		access.key = the.window.key;
	access.iova = the.region.iova + at;
	access.length = length;
	access.right = way == 2 ? IBV_ACCESS_REMOTE_ATOMIC
		       : way	? IBV_ACCESS_REMOTE_WRITE
				: IBV_ACCESS_REMOTE_READ;
	if (way == 1) {
		random_bytes(the.other + at, length);
		done = key_write(&access, memcpy(data, the.other + at, length), COPY_LAST);
	} else if (way == 2) {
		done = key_update(&access, add_one, NULL, &word);
		memcpy(data, &word, sizeof(word));
		word++;
	} else {
		done = key_read(&access, data, COPY_PLAIN, NULL);
	}

	bool pending = !done && key_pending();

	totals.pending += pending;
	totals.imported += done && user != owner;
	require(done ? !was_ended : pending || excused || may_fail(user),
		"an access by process %td has %s", user - users,
		done ? "succeeded after the region's end" : "failed for no reason");
	if (done && way != 1)
		check_bytes(data, at, length, "a read");
	if (done && way == 2)
		memcpy(data, &word, sizeof(word));
	if (done)
		memcpy(the.wanted + at, memcpy(the.other + at, data, length), length);
	/* As an engine does, it makes a pending WRITE again before anything else. */
	while (way == 1 && pending) {
		thread_give_way();
		done = key_write(&access, data, COPY_LAST);
		pending = !done && key_pending();
		if (done)
			memcpy(the.wanted + at, data, length);
	}
	return done || pending || way != 1;
}

static bool wake_owner(uint64_t name, uint32_t key)
{
	(void)name, (void)key;
	return !owner->dead;
}

/* The program has all its memory back, and uses it for something else. */
static void reuse_memory(void)
{
	the.ended = true;
	mprotect(the.home, PAGES * the.page, READ_WRITE);
	for (uint32_t i = 0; i < PAGES && !owner->dead; i++) {
		if (the.moved[i] || !the.given_up[i])
			check_bytes(page_at(the.moved[i] ? PAGES + i : i), i * the.page, the.page,
				    "the program");
		memset(page_at(i), POISON, the.page);
		the.given_up[i] = true;
	}
}

static void run_user(void *argument)
{
	struct user *user = argument;

	for (uint32_t count = between(1, 25); count && access_once(user); count--)
		thread_give_way();
	if (user != users + 1 || !the.importer_ends)
		return;
	the.ending = true;

	int err = foreign_region_remove(&user->share, the.region.handle, wake_owner);

	require(err == EBUSY ? the.window.valid : !err || err == EINVAL,
		"an importer's deregistration gives error %d", err);
	require(err || !the.window.valid || owner->dead,
		"an importer has ended a region that has a window");
	the.ended |= !err;
}

static void answer_importers(void *unused)
{
	for ((void)unused;; thread_give_way()) {
		lock_take(&owner->keys.lock, RANK_KEYS);
		registry_answer(&owner->share);
		lock_release(&owner->keys.lock, RANK_KEYS);
	}
}

/* The steps are those of the hooks in shim/unmapping.c. */
static void replace_page(uint32_t index, bool fails)
{
	struct departure departure = { 0 };

	departure_keep(&departure, (uintptr_t)page_at(index), the.page, FATE_UNMAPPED);
	thread_give_way();
	if (fails) {
		departure_undo(&departure);
		return;
	}
	map_poison(page_at(index), the.page);
	the.given_up[index] = true;
	departure_end(&departure, 0, 0);
}

static void move_page(uint32_t index)
{
	struct departure departure = { 0 };
	uint8_t *to = page_at(PAGES + index);

	departure_follow(&departure, (uintptr_t)page_at(index), the.page);
	thread_give_way();
	require(mremap(page_at(index), the.page, the.page, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to,
		"the simulator cannot move a page");
	map_poison(page_at(index), the.page);
	the.given_up[index] = the.moved[index] = true;
	thread_give_way();
	departure_end(&departure, (uintptr_t)to, the.page);
}

/* The simulated kernel would write to a private page that is protected, so only the pins are told.
 */
static void protect_page(uint32_t index)
{
	pins_protect((uintptr_t)page_at(index), the.page, PROT_READ);
	if (the.shared)
		mprotect(page_at(index), the.page, PROT_READ);
	thread_give_way();
	mprotect(page_at(index), the.page, READ_WRITE);
	pins_unprotect((uintptr_t)page_at(index), the.page, READ_WRITE);
}

static void change_memory(void)
{
	uint32_t index = between(0, PAGES - 1), way = between(0, 4);
	struct region same = the.region;

	if (way == 4 || the.on_demand) {
		same.pd = owner;
		same.backing = the.on_demand ? &on_demand_backing : NULL;
		region_change(&the.region, &same);
	} else if (!the.given_up[index] && !the.is_protected) {
		totals.departures++;
		if (way < 2)
			replace_page(index, way);
		else
			(way == 2 ? move_page : protect_page)(index);
		/* Shared pages then have a second address, which the region keeps. */
		the.is_protected = way == 3 && the.shared;
	}
}

static void run_program(void *unused)
{
	(void)unused;
	for (uint32_t count = between(0, 5); count; count--) {
		for (uint32_t pause = between(0, 30); pause; pause--)
			thread_give_way();
		change_memory();
	}
	while (the.importer_ends && users[1].thread && !users[1].dead)
		thread_give_way();
	if (the.ended && !the.region.pd)
		reuse_memory();
	the.ending = true;
	require(!region_remove(&the.window), "a window cannot be deallocated");
	if (one_in(4)) {
		owner->dead = kernel.life_ended[0] = true;
		kernel_end_process(1, one_in(2));
		totals.deaths++;
		/* Its record stays for the others to free. */
		the.region.share = NULL;
	}
	require(!region_remove(&the.region), "a region cannot be deregistered");
	if (!the.ended)
		reuse_memory();
}

/* The engines are in no copy here, since none gives way in one. */
static void quiesce(struct key_table *table, uint32_t key)
{
	(void)table, (void)key;
	thread_give_way();
}

static enum outcome find_shared(const struct access *access, struct stand_in *stand_in,
				struct region **found)
{
	const struct user *user = access->by->pd;

	return foreign_region_find(&user->share, PD_HANDLE, access->key, stand_in, found);
}

static void open_users(void)
{
	struct share_table *table;

	the.fd = share_create(&table, 0);
	require(table, "the simulator has no shared table");
	table->imported = true;
	for (struct user *user = users; user < users + USERS; user++) {
		user->keys.process = random_bits();
		user->keys.quiesce = quiesce;
		user->keys.find_shared = find_shared;
		user->share = (struct share){ .table = table, .fd = &the.fd, .keys = &user->keys };
		user->stopped_for = 0;
		user->dead = false;
		share_join(&user->share);
		kernel_add_process(&user->share.member->memory, (int32_t)(user - users + 1));
		user->thread = thread_new(run_user, user);
	}
}

static void open_region(void)
{
	size_t size = PAGES * the.page;
	struct accessor by = { .table = &owner->keys, .pd = owner };

	the.home = sys_pages(2 * size);
	require(the.home && (!the.shared ||
			     mmap(the.home, size, READ_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == the.home),
		"the simulator cannot map a region");
	random_bytes(the.home, size);
	memcpy(the.wanted, memcpy(the.other, the.home, size), size);
	the.window = (struct region){
		.pd = owner, .kind = REGION_WINDOW_1, .table = &owner->keys, .share = &owner->share
	};
	the.region = (struct region){ .access = RIGHTS,
				      .pd = owner,
				      .length = size,
				      .base = (uintptr_t)the.home,
				      .backing = the.on_demand ? &on_demand_backing : NULL,
				      .table = &owner->keys,
				      .share = &owner->share,
				      .pd_handle = PD_HANDLE };
	require((the.on_demand || !pin_new(&the.region)) && !region_add(&the.region) &&
			!region_add(&the.window),
		"a region cannot be registered");
	if (one_in(4))
		mw_bind(&by, &(struct wqe_bind){ .key = the.window.key,
						 .region_key = the.region.key,
						 .access = REMOTE_RIGHTS,
						 .length = size,
						 .window_type = REGION_WINDOW_1 });
}

static void step_user(struct user *user)
{
	if (user->stopped_for) {
		user->stopped_for--;
	} else if (user != owner && one_in(300)) {
		thread_kill(user->thread);
		user->thread = NULL;
		user->dead = kernel.life_ended[user - users] = true;
		totals.deaths++;
	} else if (!thread_step(user->thread)) {
		user->thread = NULL;
	} else if (one_in(25)) {
		user->stopped_for = (uint32_t)any_scale(1, 200);
	}
}

void backings_simulate(void)
{
	memset(&the, 0, offsetof(__typeof__(the), wanted));
	the.page = (size_t)getpagesize();
	the.on_demand = one_in(6);
	the.shared = one_in(3);
	the.importer_ends = one_in(4);
	kernel_begin();
	open_users();
	open_region();

	struct thread *program = thread_new(run_program, NULL);

	the.answerer = thread_new(answer_importers, NULL);
	for (int steps = 0; program || users[0].thread || users[1].thread || users[2].thread;
	     steps++) {
		uint32_t turn = between(0, USERS + 1);

		require(steps < MAX_STEPS, "the users of a region make no progress");
		if (turn < USERS && users[turn].thread)
			step_user(&users[turn]);
		else if (turn == USERS && program && !thread_step(program))
			program = NULL;
		else if (turn > USERS && !owner->dead)
			thread_step(the.answerer);
		if (steps % 16 == 0)
			check_poison();
	}
	check_poison();
	require(!foreign_regions_exist(&users[2].share, PD_HANDLE),
		"a region's record outlives it");
	thread_kill(the.answerer);
	owner->keys.lock = (struct lock){ 0 };
	sys_unmap(the.home, (size_t)2 * PAGES * the.page);
	share_close(owner->share.table);
	fd_close(the.fd);
}
