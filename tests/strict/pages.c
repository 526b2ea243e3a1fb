/* A region keeps its pages, whatever the program does with their addresses. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "process/filter.h"
#include "strict/modes.h"

#define PAGE ((size_t)getpagesize())
#define SIZE (4 * PAGE)
#define STALE "^urnic: check: memory region .* used after they were unmapped, freed or discarded"

static uint8_t *pages;
static struct ibv_mr *region;

static __attribute__((constructor)) void skip_all_where_forbidden(void)
{
	/* The arguments are wrong, so a call that is allowed complains of them. */
	bool allowed = syscall(SYS_io_uring_setup, 0, NULL) && errno == EFAULT &&
		       syscall(SYS_userfaultfd, -1) && errno == EINVAL;

	if (allowed || getenv("CI"))
		return;
	print_message("skipped: this host forbids io_uring or userfaultfd\n");
	exit(EXIT_SKIPPED);
}

static uint8_t *map_at(void *address, size_t size, int byte)
{
	uint8_t *start = mmap(address, size, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	assert_ptr_not_equal(start, MAP_FAILED);
	return memset(start, byte, size);
}

static void register_old_pages(int access)
{
	open_pair();
	pages = map_at(NULL, SIZE, 'o');
	region = ibv_reg_mr(rig.pd, pages, SIZE, access);
	assert_non_null(region);
}

/* The byte that a send from this address delivers. */
static uint8_t sent_from(const uint8_t *address)
{
	struct ibv_sge sge = { (uintptr_t)address, 100, region->lkey };

	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE, &sge, 0)));
	done(a.cq);
	assert_int_equal(b.buffer[0], b.buffer[99]);
	return b.buffer[0];
}

static void write_to(uint8_t *address, uint32_t rkey, int byte)
{
	struct ibv_sge sge = span(&a, 0, 100);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	memset(a.buffer, byte, 100);
	wr.wr.rdma.remote_addr = (uintptr_t)address;
	wr.wr.rdma.rkey = rkey;
	assert_ok(post(a.qp, wr));
	done(a.cq);
}

/* The program has put an 'n' at each address of the second page. */
static void expect_old_page(void)
{
	assert_int_equal(sent_from(pages + PAGE), is_strict() ? 'o' : 'n');
	write_to(pages + PAGE, region->rkey, 'w');
	assert_int_equal(pages[PAGE], is_strict() ? 'n' : 'w');
	assert_int_equal(sent_from(pages + PAGE), 'w');
}

MISTAKE(a_region_outlives_munmap, STALE, NULL)
{
	register_old_pages(ALL_RIGHTS);
	map_at(pages, SIZE, 'n');
	expect_old_page();
}

MISTAKE(a_region_outlives_mremap, STALE, NULL)
{
	register_old_pages(ALL_RIGHTS);

	uint8_t *moved =
		mremap(pages, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map_at(NULL, SIZE, 0));

	map_at(pages, SIZE, 'n');
	expect_old_page();
	assert_int_equal(moved[PAGE], is_strict() ? 'w' : 'o');
}

MISTAKE(a_region_outlives_madvise, STALE, NULL)
{
	register_old_pages(ALL_RIGHTS);
	assert_ok(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
	memset(pages + PAGE, 'n', PAGE);
	expect_old_page();
}

MISTAKE(a_second_registration_does_not_renew_the_first, STALE, NULL)
{
	register_old_pages(ALL_RIGHTS);
	map_at(pages, SIZE, 'n');

	struct ibv_mr *second = ibv_reg_mr(rig.pd, pages, SIZE, ALL_RIGHTS);

	expect_old_page();
	write_to(pages, second->rkey, 's');
	assert_int_equal(pages[0], 's');
}

#if !defined(URNIC_SANITIZED)
MISTAKE(a_region_outlives_free, STALE, NULL)
{
	/* The allocator always maps a block of this size by itself. */
	uint8_t *block = malloc(64 << 20);
	volatile uintptr_t first_page = (uintptr_t)block - (uintptr_t)block % PAGE;

	open_pair();
	region = ibv_reg_mr(rig.pd, memset(block, 'o', SIZE), SIZE, ALL_RIGHTS);
	free(block);
	pages = map_at((void *)first_page, SIZE, 'n');
	expect_old_page();
}
#endif

MISTAKE(an_atomic_and_a_window_reach_the_old_pages, STALE, NULL)
{
	register_old_pages(ALL_RIGHTS | IBV_ACCESS_MW_BIND);

	struct ibv_mw *window = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1);
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 0);

	assert_ok(ibv_bind_mw(b.qp, window,
			      &(struct ibv_mw_bind){ 1,
						     IBV_SEND_SIGNALED,
						     { region, (uintptr_t)pages, SIZE,
						       IBV_ACCESS_REMOTE_WRITE } }));
	done(b.cq);
	map_at(pages, SIZE, 'n');
	add.wr.atomic.remote_addr = (uintptr_t)pages;
	add.wr.atomic.rkey = region->rkey;
	add.wr.atomic.compare_add = 0x0101010101010101;
	for (int i = 0; i < 2; i++) {
		assert_ok(post(a.qp, add));
		done(a.cq);
		assert_int_equal(a.buffer[0], (is_strict() ? 'o' : 'n') + i);
	}
	write_to(pages + PAGE, window->rkey, 'w');
	assert_int_equal(pages[PAGE], is_strict() ? 'n' : 'w');
	assert_int_equal(sent_from(pages + PAGE), 'w');
}

static void expect_no_finding(const char *setting, void (*body)(void))
{
	if (rerun_with(setting))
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
	assert_int_equal(sent_from(pages + PAGE), 'c');
	write_to(pages + 2 * PAGE - 50, region->rkey, 'w');
	assert_true(pages[2 * PAGE - 50] == 'w' && pages[2 * PAGE + 49] == 'w' &&
		    pages[2 * PAGE + 50] == 'o');
	post_op(IBV_WR_RDMA_WRITE, 1, BUFFER_SIZE - 1);
	done(a.cq);
	assert_memory_equal(a.buffer + 1, b.buffer + 1, BUFFER_SIZE - 1);
}

TEST(the_rest_of_a_region_stays_the_programs)
{
	expect_no_finding(STRICT " URNIC_CHECK=1", use_what_is_still_mapped);
}

static void follow_addresses_on_demand(void)
{
	register_old_pages(ALL_RIGHTS | IBV_ACCESS_ON_DEMAND);
	map_at(pages, SIZE, 'n');
	assert_int_equal(sent_from(pages), 'n');
}

TEST(an_on_demand_region_follows_its_addresses)
{
	expect_no_finding(STRICT " URNIC_CHECK=1", follow_addresses_on_demand);
}

TEST(reregistration_pins_again_only_for_a_new_range)
{
	if (!rerun_with(STRICT))
		return;
	register_old_pages(ALL_RIGHTS);
	map_at(pages, SIZE, 'n');
	assert_ok(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			       IBV_ACCESS_LOCAL_WRITE));
	assert_int_equal(sent_from(pages), 'o');
	assert_ok(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages, SIZE, 0));
	assert_int_equal(sent_from(pages), 'n');
}

TEST(protection_does_not_stop_a_card)
{
	if (!on_other_device() && !rerun_with(STRICT))
		return;
	register_old_pages(ALL_RIGHTS);
	assert_ok(mprotect(pages, SIZE, PROT_NONE));
	write_to(pages, region->rkey, 'w');
	assert_ok(mprotect(pages, SIZE, PROT_READ));
	assert_int_equal(pages[99], 'w');
}

/* The filter comes after the device was opened, so the ring is there, and takes no more buffers. */
TEST_PRINTS(without_io_uring_the_new_mapping_is_still_spared, STRICT,
	    "cannot keep some regions' pages: .* read as zeros")
{
	fail_system_call(SYS_io_uring_register, EPERM);
	register_old_pages(ALL_RIGHTS);
	map_at(pages + PAGE, PAGE, 'n');
	assert_int_equal(sent_from(pages + PAGE), 0);
	write_to(pages + PAGE - 50, region->rkey, 'w');
	assert_true(pages[PAGE - 1] == 'w' && pages[PAGE] == 'n');
}

TEST(a_filter_that_kills_is_not_tried)
{
	struct sock_filter code[] = { LOAD(nr), ON_CALL(io_uring_setup, SECCOMP_RET_KILL_PROCESS),
				      ON_CALL(userfaultfd, SECCOMP_RET_KILL_PROCESS),
				      RETURN(SECCOMP_RET_ALLOW) };

	if (!rerun_with(STRICT)) {
		expect_line("cannot keep or watch some regions' pages: .* follow their addresses");
		assert_null(strstr(strstr(printed, "cannot keep") + 1, "cannot keep"));
		return;
	}
	after_each(NULL);
	install_filter(code, sizeof(code));
	rig_open();
	register_old_pages(ALL_RIGHTS);
	map_at(pages, SIZE, 'n');
	assert_int_equal(sent_from(pages), 'n');
}

TEST(check_alone_is_silent_without_userfaultfd)
{
	if (!rerun_with(CHECK)) {
		assert_null(strstr(printed, "userfaultfd"));
		return;
	}
	after_each(NULL);
	fail_system_call(SYS_userfaultfd, EPERM);
	rig_open();
	register_old_pages(ALL_RIGHTS);
	assert_int_equal(sent_from(pages), 'o');
}

static void register_with_own_userfaultfd(void)
{
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	register_old_pages(ALL_RIGHTS);
	assert_ok(ioctl(fd, UFFDIO_API, &(struct uffdio_api){ UFFD_API }));
	assert_ok(ioctl(fd, UFFDIO_REGISTER,
			&(struct uffdio_register){ { (uintptr_t)pages, SIZE },
						   UFFDIO_REGISTER_MODE_MISSING }));
	assert_int_equal(sent_from(pages), 'o');
	close(fd);
}

TEST(a_program_may_have_its_own_userfaultfd)
{
	expect_no_finding(CHECK, register_with_own_userfaultfd);
}

static void move_a_partly_registered_mapping(void)
{
	pages = map_at(NULL, SIZE, 'o');
	assert_ok(ibv_dereg_mr(ibv_reg_mr(rig.pd, pages + PAGE, PAGE, ALL_RIGHTS)));
	assert_ptr_not_equal(mremap(pages, SIZE, 100 * SIZE, MREMAP_MAYMOVE), MAP_FAILED);
}

TEST(watching_does_not_cut_a_mapping_in_two)
{
	expect_no_finding(CHECK, move_a_partly_registered_mapping);
}
