/* A peer that touches a hole gets an error, whatever the program has done to its signals. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "memory/old_pages.h"
#include "process/kit.h"

sighandler_t old_sigset(int number, sighandler_t handler) __asm__("sigset");
int old_sighold(int number) __asm__("sighold");
int old_sigignore(int number) __asm__("sigignore");
int old_sigblock(int mask) __asm__("sigblock");
int old_sigsetmask(int mask) __asm__("sigsetmask");

static uint8_t *holes[2];
static struct ibv_mr *regions[2];

/* An on-demand region with nothing mapped, and a region whose file has been cut short. */
static void make_holes(void)
{
	int fd = memfd_create("hole", 0);

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	open_pair();
	assert_ok(ftruncate(fd, (off_t)PAGE));
	holes[0] = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	holes[1] = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	regions[0] = ibv_reg_mr(rig.pd, holes[0], PAGE, ALL_RIGHTS | IBV_ACCESS_ON_DEMAND);
	regions[1] = ibv_reg_mr(rig.pd, holes[1], PAGE, ALL_RIGHTS);
	assert_true(regions[0] && regions[1] && !ftruncate(fd, 0));
	write_to(b.buffer, b.mr->rkey, 'w');
}

/* A send reads the hole in this very thread, and a WRITE reaches it in any. */
static void touch_hole(int which)
{
	struct ibv_sge sge = { (uintptr_t)holes[which], 8, regions[which]->lkey };

	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE, &sge, 0)));
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
	reconnect();
	assert_int_equal(try_write(sge.addr, regions[which]->rkey, 'w'), IBV_WC_REM_ACCESS_ERR);
	reconnect();
}

static void touch_holes(void)
{
	touch_hole(1);
	touch_hole(0);
}

static void die(int number)
{
	_exit(number);
}

static sigset_t block_all(void)
{
	sigset_t all;

	sigfillset(&all);
	assert_ok(pthread_sigmask(SIG_BLOCK, &all, NULL));
	return all;
}

CHILD_TEST(a_thread_may_block_all_signals_and_still_sees_them_blocked)
{
	sigset_t seen;

	make_holes();

	sigset_t all = block_all();

	touch_holes();
	assert_true(!sigprocmask(SIG_SETMASK, &all, &seen) && sigismember(&seen, SIGSEGV) &&
		    sigismember(&seen, SIGBUS));
	touch_holes();
	assert_ok(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, 8L));
	touch_holes();
	assert_true(!sigprocmask(SIG_UNBLOCK, &all, NULL) && !sigprocmask(SIG_BLOCK, NULL, &seen) &&
		    !sigismember(&seen, SIGSEGV));
}

CHILD_TEST(it_may_block_them_by_an_old_call_or_a_jump)
{
	static char stack[1 << 20];
	ucontext_t here, there;
	sigjmp_buf back;

	make_holes();
	touch_holes();
	assert_ok(old_sighold(SIGBUS));
	touch_holes();
	old_sigblock(~0);
	touch_holes();
	old_sigsetmask(~0);
	touch_holes();
	block_all();
	if (!sigsetjmp(back, 1)) {
		touch_holes();
		siglongjmp(back, 1);
	}
	touch_holes();
	if (getenv("SANITIZER_RUNTIME"))
		return;
	assert_ok(getcontext(&there));
	there.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	there.uc_link = &here;
	sigfillset(&there.uc_sigmask);
	makecontext(&there, touch_holes, 0);
	assert_ok(swapcontext(&here, &there));
}

static void open_with_signals_blocked(void)
{
	sigset_t bus;

	block_all();
	make_holes();
	touch_holes();
	sigemptyset(&bus);
	sigaddset(&bus, SIGBUS);
	assert_ok(raise(SIGBUS));
	assert_int_equal(sigtimedwait(&bus, NULL, &(struct timespec){ PATIENCE_SECONDS }), SIGBUS);
	touch_holes();
}

TEST(one_that_is_sent_to_such_a_thread_waits_for_it)
{
	/* ThreadSanitizer runs a handler later, and on a copy of the context. */
	if (!getenv("SANITIZER_RUNTIME"))
		assert_ok(await_child(start_child(open_with_signals_blocked)));
}

CHILD_TEST(a_handler_may_be_set_in_any_way)
{
	sighandler_t (*const setters[])(int, sighandler_t) = { signal, sysv_signal, ssignal,
							       old_sigset };
	const unsigned long kernel_action[4] = { (unsigned long)SIG_DFL };

	make_holes();
	for (size_t i = 0; i < COUNT(setters); i++) {
		assert_true(setters[i](SIGSEGV, die) != SIG_ERR &&
			    setters[i](SIGBUS, die) != SIG_ERR);
		touch_holes();
	}
	assert_ok(old_sigignore(SIGBUS));
	touch_holes();
	if (getenv("SANITIZER_RUNTIME"))
		return;
	assert_ok(syscall(SYS_rt_sigaction, SIGBUS, kernel_action, NULL, 8L));
	assert_ok(syscall(SYS_rt_sigaction, SIGSEGV, kernel_action, NULL, 8L));
	touch_holes();
}

static void touch_from_handler(int number)
{
	(void)number;
	touch_hole(0); // NOLINT: the signal is raised where that is safe
}

CHILD_TEST(a_handler_that_blocks_all_signals_may_use_an_on_demand_region)
{
	struct sigaction action = { .sa_handler = touch_from_handler };

	make_holes();
	sigfillset(&action.sa_mask);
	if (!getenv("SANITIZER_RUNTIME"))
		assert_ok(sigaction(SIGUSR1, &action, NULL) | raise(SIGUSR1));
	touch_holes();
}
