/* A region keeps its pages, whatever the program does with their addresses. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/wait.h>

#include "memory/old_pages.h"
#include "process/filter.h"
#include "strict/modes.h"

#define SIZE (4 * PAGE)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define STALE "^urnic: check: memory region .* used after they were unmapped, freed or discarded"

static uint8_t *pages;

static void register_at(void *memory, int access)
{
	assert_ptr_not_equal(memory, MAP_FAILED);
	open_pair();
	pages = memset(memory, 'o', SIZE);
	region = ibv_reg_mr(rig.pd, pages, SIZE, access);
	assert_non_null(region);
}

static void register_old_pages(int access)
{
	register_at(map_at(NULL, SIZE, 0), access);
}

static uint8_t *map_file(int fd)
{
	assert_ok(ftruncate(fd, (off_t)SIZE));
	return mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, fd, 0);
}

static uint64_t fetch_add(const void *address, uint64_t value)
{
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 0);

	add.wr.atomic.remote_addr = (uintptr_t)address;
	add.wr.atomic.rkey = region->rkey;
	add.wr.atomic.compare_add = value;
	assert_ok(post(a.qp, add));
	done(a.cq);
	return *(uint64_t *)a.buffer;
}

static int count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	int count = 0;

	for (int letter; (letter = getc(maps)) != EOF;)
		count += letter == '\n';
	fclose(maps);
	return count;
}

MISTAKE(a_region_outlives_a_mapping_over_it, STALE, NULL)
{
	register_old_pages(ALL_RIGHTS);
	expect_old_page(map_at(pages, SIZE, 'n') + PAGE);
}

TEST(a_region_outlives_munmap_of_its_parts_however_that_is_called)
{
	register_old_pages(ALL_RIGHTS);
	assert_ok(munmap(pages + PAGE, PAGE));
	assert_ok(syscall(SYS_munmap, pages, SIZE));
	map_at(pages, SIZE, 'n');
	write_to(pages + 3 * PAGE - PROBE / 2, region->rkey, 'o');
	for (size_t at = 0; at < SIZE; at += PAGE)
		expect_old_page(pages + at);
}

MISTAKE(a_region_follows_its_pages_through_mremap, STALE, NULL)
{
	register_old_pages(ALL_RIGHTS);

	uint8_t *moved =
		mremap(pages, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map_at(NULL, SIZE, 0));

	expect_old_page(map_at(pages, SIZE, 'n') + PAGE);
	assert_int_equal(moved[PAGE], 'w');
	map_at(moved, SIZE, 'n');
	assert_int_equal(sent_from((uintptr_t)pages + PAGE), 'w');
}

TEST(a_region_outlives_an_mremap_that_shrinks_it_or_lands_on_it)
{
	register_old_pages(ALL_RIGHTS);
	assert_ptr_equal(mremap(pages, SIZE, 2 * PAGE, 0), pages);
	expect_old_page(map_at(pages + 2 * PAGE, PAGE, 'n'));
	assert_ptr_equal(
		mremap(map_at(NULL, PAGE, 'n'), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, pages),
		pages);
	expect_old_page(pages);
}

MISTAKE(a_region_outlives_madvise, STALE, NULL)
{
	register_old_pages(ALL_RIGHTS);
	assert_ok(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
	assert_true(all_zero(pages + PAGE, PAGE));
	expect_old_page(memset(pages + PAGE, 'n', PAGE));
}

TEST(its_pages_are_not_reclaimed_after_madv_free)
{
	uint8_t *around = map_at(NULL, 3 * SIZE, 'n');

	register_at(around + SIZE, ALL_RIGHTS);
	assert_ok(madvise(around, 3 * SIZE, MADV_FREE) | madvise(around, 3 * SIZE, MADV_PAGEOUT));
	for (size_t at = 0; at < SIZE; at += PAGE)
		assert_true(pages[at] == 'o' && sent_from((uintptr_t)pages + at) == 'o');
}

/* The sanitizers' mlock() does nothing. */
TEST(locked_pages_stay_locked_and_refuse_to_be_discarded)
{
	register_old_pages(ALL_RIGHTS);
	assert_ok(syscall(SYS_mlock, pages, SIZE));
	assert_fails(madvise(pages, PAGE, MADV_DONTNEED), EINVAL);
	assert_int_equal(pages[0], 'o');
	expect_old_page(map_at(pages + PAGE, PAGE, 'n'));
	assert_fails(msync(pages, PAGE, MS_INVALIDATE), EBUSY);
	assert_fails(msync(pages + 2 * PAGE, PAGE, MS_INVALIDATE), EBUSY);
	assert_ok(munmap(pages, SIZE));
}

TEST(discarding_many_single_pages_does_not_use_up_the_programs_mappings)
{
	size_t size = 1000 * PAGE;

	open_pair();
	pages = map_at(NULL, size, 'o');
	region = ibv_reg_mr(rig.pd, pages, size, ALL_RIGHTS);

	int before = count_mappings();

	for (size_t at = 0; at < size; at += 2 * PAGE)
		assert_ok(madvise(pages + at, PAGE, MADV_DONTNEED));
	assert_in_range(count_mappings(), 0, before + 20);
	expect_old_page(memset(pages + size / 2, 'n', PAGE));
}

TEST(a_region_outlives_shmdt_and_still_shares_its_pages)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	uint8_t *other = shmat(id, NULL, 0);

	register_at(shmat(id, NULL, 0), ALL_RIGHTS);
	assert_ok(shmctl(id, IPC_RMID, NULL) | mprotect(pages, PAGE, READ_WRITE | PROT_EXEC) |
		  shmdt(pages));
	expect_old_page(map_at(pages, SIZE, 'n') + PAGE);
	assert_int_equal(other[PAGE], 'w');
	assert_ok(shmdt(other));
}

TEST(a_region_keeps_a_files_pages_and_a_copy_of_those_that_are_cut_out_of_it)
{
	int fd = memfd_create("pages", 0);
	char byte = 0;

	register_at(map_file(fd), ALL_RIGHTS);
	assert_ok(madvise(pages, PAGE, MADV_REMOVE));
	expect_old_page(memset(pages, 'n', PAGE));
	expect_old_page(map_at(pages, SIZE, 'n') + PAGE);
	assert_true(pread(fd, &byte, 1, (off_t)PAGE) == 1 && byte == 'w' && !close(fd));
}

TEST(a_call_that_fails_leaves_the_program_its_pages)
{
	register_old_pages(ALL_RIGHTS);
	assert_fails(mmap(pages + PAGE, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, 999, 0), EBADF);
	assert_fails(munmap(pages + 1, PAGE), EINVAL);
	assert_fails(mremap(pages, SIZE, PAGE, MREMAP_FIXED, pages), EINVAL);
	for (size_t at = 0; at < SIZE; at += PAGE) {
		assert_int_equal(pages[at], 'o');
		write_to(pages + at, region->rkey, 'w');
		assert_int_equal(pages[at], 'w');
	}
	assert_ptr_not_equal(mremap(pages, SIZE, 100 * SIZE, MREMAP_MAYMOVE), MAP_FAILED);
}

TEST(regions_that_overlap_share_their_old_pages_until_the_last_is_gone)
{
	register_old_pages(ALL_RIGHTS);

	struct ibv_mr *twin = ibv_reg_mr(rig.pd, pages + PAGE, PAGE, ALL_RIGHTS);

	map_at(pages, SIZE, 'n');

	struct ibv_mr *later = ibv_reg_mr(rig.pd, pages, SIZE, ALL_RIGHTS);

	write_to(pages + PAGE, twin->rkey, 't');
	write_to(pages + PAGE, later->rkey, 's');
	assert_true(sent_from((uintptr_t)pages + PAGE) == 't' && pages[PAGE] == 's');
	assert_ok(ibv_dereg_mr(region));
	region = twin;
	assert_int_equal(sent_from((uintptr_t)pages + PAGE), 't');
}

TEST(deregistration_frees_the_old_pages)
{
	int before = 0;

	for (int round = 0; round < 200; round++) {
		before = round == 1 ? count_mappings() : before;
		pages = map_at(NULL, SIZE, 'o');
		region = ibv_reg_mr(rig.pd, pages, SIZE, ALL_RIGHTS);
		assert_ok(munmap(pages + PAGE, PAGE) | munmap(pages, SIZE) | ibv_dereg_mr(region));
	}
	assert_in_range(count_mappings(), 0, before + 10);
}

MISTAKE(an_atomic_and_a_window_reach_the_old_pages, STALE, NULL)
{
	register_old_pages(ALL_RIGHTS | IBV_ACCESS_MW_BIND);

	struct ibv_mw *window = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1);

	assert_ok(ibv_bind_mw(b.qp, window,
			      &(struct ibv_mw_bind){ 1,
						     IBV_SEND_SIGNALED,
						     { region, (uintptr_t)pages, SIZE,
						       IBV_ACCESS_REMOTE_WRITE } }));
	done(b.cq);
	map_at(pages, SIZE, 'n');
	for (int i = 0; i < 2; i++)
		assert_int_equal(fetch_add(pages, 0x0101010101010101) & 0xff, 'o' + i);
	write_to(pages + PAGE, window->rkey, 'w');
	assert_true(pages[PAGE] == 'n' && sent_from((uintptr_t)pages + PAGE) == 'w');
}

static void expect_no_finding(void (*body)(void))
{
	if (rerun_with(STRICT " URNIC_CHECK=1"))
		body();
	else
		assert_null(strstr(printed, "used after"));
}

static void use_what_is_still_mapped(void)
{
	register_old_pages(ALL_RIGHTS);
	assert_ok(munmap(pages, PAGE) | madvise(pages + 3 * PAGE, PAGE, MADV_DONTNEED));
	if (!fork())
		_exit(0);
	wait(NULL);
	memset(pages + PAGE, 'c', PAGE);
	assert_int_equal(sent_from((uintptr_t)pages + PAGE), 'c');
	write_to(pages + 2 * PAGE - 50, region->rkey, 'w');
	assert_true(pages[2 * PAGE - 50] == 'w' && pages[2 * PAGE + 49] == 'w' &&
		    pages[2 * PAGE + 50] == 'o');
}

TEST(the_rest_of_a_region_stays_the_programs)
{
	expect_no_finding(use_what_is_still_mapped);
}

static void follow_addresses_on_demand(void)
{
	register_old_pages(ALL_RIGHTS | IBV_ACCESS_ON_DEMAND);
	assert_int_equal(sent_from((uintptr_t)map_at(pages, SIZE, 'n')), 'n');
}

TEST(an_on_demand_region_follows_its_addresses)
{
	expect_no_finding(follow_addresses_on_demand);
}

TEST(reregistration_pins_again_only_for_a_new_range)
{
	register_old_pages(ALL_RIGHTS);
	assert_ok(mprotect(map_at(pages, SIZE, 'n'), SIZE, PROT_NONE));
	assert_ok(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			       IBV_ACCESS_LOCAL_WRITE));
	assert_ok(mprotect(pages, SIZE, READ_WRITE));
	assert_int_equal(sent_from((uintptr_t)pages), 'o');
	assert_ok(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages, SIZE, 0));
	assert_int_equal(sent_from((uintptr_t)pages), 'n');
}

static void use_protected_pages(void)
{
	for (int shared = 0; shared < 2; shared++) {
		register_at(shared ? shared_memory(SIZE) : map_at(NULL, SIZE, 0), ALL_RIGHTS);
		assert_ok(mprotect(pages, PAGE, PROT_NONE) |
			  mprotect(pages + PAGE, PAGE, PROT_READ));
		write_to(pages + PAGE - 50, region->rkey, 'w');
		assert_int_equal(sent_from((uintptr_t)pages), 'o');
		assert_int_equal(fetch_add(pages + 2 * PAGE - 8, 1) & 0xff, 'o');
		assert_ok(mprotect(pages, SIZE, READ_WRITE));
		assert_true(pages[PAGE - 50] == 'w' && pages[PAGE + 49] == 'w' &&
			    pages[2 * PAGE - 8] == 'p');
		pages[0] = 'c';
		write_to(pages + 1, region->rkey, 'c');
		assert_true(pages[1] == 'c' && sent_from((uintptr_t)pages) == 'c');
		assert_ok(ibv_destroy_qp(a.qp) | ibv_destroy_qp(b.qp));
	}
}

TEST(protection_does_not_stop_a_card)
{
	use_protected_pages();
}

TEST(nor_when_the_process_can_open_no_file)
{
	struct rlimit limit;

	register_old_pages(ALL_RIGHTS);
	write_to(pages, region->rkey, 'x');
	assert_ok(mprotect(pages, SIZE, PROT_READ) | getrlimit(RLIMIT_NOFILE, &limit));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ .rlim_max = limit.rlim_max }));
	write_to(pages, region->rkey, 'w');
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
	assert_int_equal(pages[0], 'w');
}

TEST(nor_is_it_a_finding)
{
	expect_no_finding(use_protected_pages);
}

static void outlive_munmap_in_an_empty_root(void)
{
	struct sock_filter code[] = { LOAD(nr), ON_CALL(openat, SECCOMP_RET_ERRNO | ENOENT),
				      ON_CALL(io_uring_setup, SECCOMP_RET_KILL_PROCESS),
				      ON_CALL(userfaultfd, SECCOMP_RET_KILL_PROCESS),
				      RETURN(SECCOMP_RET_ALLOW) };

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	register_old_pages(ALL_RIGHTS);
	assert_ok(mprotect(pages + PAGE, PAGE, READ_WRITE | PROT_EXEC));
	install_filter(code, sizeof(code));
	assert_ok(munmap(pages, SIZE));
	map_at(pages, SIZE, 'n');
	for (size_t at = 0; at < SIZE; at += PAGE)
		expect_old_page(pages + at);
}

TEST(it_needs_no_proc_no_io_uring_and_no_userfaultfd)
{
	assert_ok(await_child(start_child(outlive_munmap_in_an_empty_root)));
}

TEST_PRINTS(where_the_pages_cannot_be_kept_the_access_fails, "URNIC_EXPLAIN=1",
	    "has lost its page at .*: the program has unmapped it")
{
	register_at(shared_memory(SIZE), ALL_RIGHTS);
	fail_system_call(SYS_mremap, EPERM);
	map_at(pages, SIZE, 'n');
	assert_int_equal(try_write((uintptr_t)pages, region->rkey, 'w'), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(pages[0], 'n');
}

/* As under ThreadSanitizer, which has taken the addresses where urnic likes to keep old pages. */
TEST(old_pages_are_not_kept_in_a_hole_of_what_is_being_unmapped)
{
	if (!rerun_with("URNIC_EXPLAIN=1"))
		return;
	syscall(SYS_mmap, (80UL << 40) + 65536, 1UL << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
		-1, 0L);
	register_old_pages(ALL_RIGHTS);
	assert_ok(munmap(pages + PAGE, PAGE));
	/* Linux fills the highest hole first. */
	while (map_at(NULL, PAGE, 'n') > pages + PAGE)
		;
	assert_ok(munmap(pages + PAGE, PAGE));
	assert_ok(munmap(pages, SIZE));
	expect_old_page(map_at(pages, SIZE, 'n'));
}

static uint8_t *roaming;
static bool stopping;

static void *keep_moving(void *spare)
{
	while (!__atomic_load_n(&stopping, __ATOMIC_RELAXED)) {
		uint8_t *old = roaming;

		roaming = mremap(old, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
				 spare);
		spare = memset(old, 'n', SIZE);
	}
	return spare;
}

/* The accesses that meet a move are pending, and use none of the retries. */
TEST(traffic_goes_on_while_another_thread_keeps_moving_the_pages)
{
	pthread_t thread;
	void *spare;

	rig.attr.rnr_retry = 0;
	register_old_pages(ALL_RIGHTS);
	roaming = memset(pages, 0, SIZE);
	assert_ok(pthread_create(&thread, NULL, keep_moving, map_at(NULL, SIZE, 'n')));
	for (unsigned int round = 1; round <= 60; round++) {
		struct ibv_sge local = span(&a, 0, PROBE),
			       moving = { (uintptr_t)pages + PAGE, PROBE, region->lkey };
		struct ibv_send_wr read = request(IBV_WR_RDMA_READ, &moving, 0);

		assert_int_equal(fetch_add(pages, 1), round - 1);
		memset(a.buffer, (int)round, PROBE);
		assert_ok(post_recv(b.qp, 1, moving) | post(a.qp, request(IBV_WR_SEND, &local, 0)));
		done(b.cq);
		done(a.cq);
		assert_int_equal(sent_from(moving.addr), round);
		memset(b.buffer, (int)round + 1, PROBE);
		assert_ok(post(a.qp, read));
		done(a.cq);
		assert_int_equal(sent_from(moving.addr), round + 1);
	}
	__atomic_store_n(&stopping, true, __ATOMIC_RELAXED);
	assert_ok(pthread_join(thread, &spare));
	assert_true(*(uint64_t *)roaming == 60 && *(uint8_t *)spare == 'n');
}

static void *keep_unmapping(void *unused)
{
	while (!__atomic_load_n(&stopping, __ATOMIC_RELAXED)) {
		uint8_t *own = map_at(NULL, SIZE, 'o');
		struct ibv_mr *mr = ibv_reg_mr(rig.pd, own, SIZE, ALL_RIGHTS);

		require(mr && !munmap(own, PAGE) && !munmap(own, SIZE) && !ibv_dereg_mr(mr));
	}
	return unused;
}

static void keep_pages_in_child(void)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	open_pair();
	expect_old_page(map_at(pages, SIZE, 'n'));
}

TEST(a_child_that_is_forked_in_the_midst_of_an_unmapping_has_its_regions)
{
	pthread_t thread;

	/* The sanitizers' own locks do not survive such a fork. */
	if (getenv("SANITIZER_RUNTIME"))
		return;
	stopping = false;
	register_old_pages(ALL_RIGHTS);
	assert_ok(pthread_create(&thread, NULL, keep_unmapping, NULL));
	for (int round = 0; round < 20; round++)
		assert_ok(await_child(start_child(keep_pages_in_child)));
	__atomic_store_n(&stopping, true, __ATOMIC_RELAXED);
	assert_ok(pthread_join(thread, NULL));
}

static void grow_an_arena_that_had_a_region(void)
{
	pages = map_at(NULL, SIZE, 'o');
	assert_ok(mprotect(pages + 2 * PAGE, 2 * PAGE, PROT_NONE));
	region = ibv_reg_mr(rig.pd, pages + PAGE, PAGE, ALL_RIGHTS);
	assert_ok(mprotect(pages + 2 * PAGE, 2 * PAGE, READ_WRITE));
	assert_ptr_not_equal(mremap(pages, SIZE, 100 * SIZE, MREMAP_MAYMOVE), MAP_FAILED);
}

TEST(a_region_does_not_cut_its_mapping_in_two)
{
	expect_no_finding(grow_an_arena_that_had_a_region);
}
