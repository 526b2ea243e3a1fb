/*
 * Kills the holders of shared objects at random moments: while they open and close them, and while
 * messages stream through a receive QP that they have made. KILL_ROUNDS says how often. In every
 * fourth round the agent dies too, just before or just after.
 */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "process/kit.h"
#include "verbs/xrc_rig.h"

#define MESSAGE 20000

static int file;
static volatile struct {
	uint32_t qpn, newest_qpn;
} * told;

static void churn(void)
{
	struct ibv_context *parents = rig.context;
	uint32_t pd_handle = rig.pd->handle;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	rig.context = ibv_import_device(dup(parents->cmd_fd));
	rig.pd = ibv_import_pd(rig.context, pd_handle);

	struct ibv_cq *cq = ibv_create_cq(rig.context, 8, NULL, NULL, 0);

	told->qpn = create_target(open_domain(file, 0))->qp_num;
	for (;;) {
		struct ibv_xrcd *xrcd = open_domain(file, 0);
		struct ibv_qp *own = create_target(xrcd), *again = open_target(xrcd, told->qpn);
		struct ibv_srq *srq = create_srq(xrcd, rig.pd, cq);
		struct ibv_mr *mr = ibv_reg_mr(rig.pd, b.buffer, MESSAGE, ALL_RIGHTS);

		told->newest_qpn = own->qp_num;
		assert_true(!ibv_dereg_mr(mr) && !ibv_destroy_srq(srq) && !ibv_destroy_qp(again) &&
			    !ibv_destroy_qp(own) && !ibv_close_xrcd(xrcd));
	}
}

static void pass_messages(struct ibv_srq *srq, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		give_receive(srq, i, span(&b, 0, MESSAGE));
		send_to(number_of(srq), i, MESSAGE);
		assert_int_equal(done(b.cq).wr_id, i);
		assert_memory_equal(b.buffer, a.buffer + i, MESSAGE);
		done(a.cq);
	}
}

static void await_end_of(struct ibv_xrcd *xrcd, uint32_t qpn)
{
	struct ibv_qp *qp;

	for (double began = seconds(); (qp = open_target(xrcd, qpn)); usleep(1000))
		assert_true(!ibv_destroy_qp(qp) && seconds() - began < 30);
}

static void kill_agent(void)
{
	pid_t agent = agent_pid();

	if (agent)
		kill(agent, SIGKILL);
}

static void kill_one(struct ibv_xrcd *xrcd, struct ibv_srq *srq, unsigned int round)
{
	int status;

	told->qpn = told->newest_qpn = 0;

	pid_t pid = fork();

	if (!pid)
		churn();
	for (double began = seconds(); !told->newest_qpn; usleep(200))
		assert_true(seconds() - began < 30);
	b.qp = open_target(xrcd, told->qpn);
	assert_non_null(b.qp);
	connect_sender(b.qp);
	if (round % 8 == 3)
		kill_agent();
	pass_messages(srq, round * 7 % 23);
	assert_ok(kill(pid, SIGKILL));
	if (round % 8 == 7)
		kill_agent();
	pass_messages(srq, 10);
	assert_true(waitpid(pid, &status, 0) == pid && WIFSIGNALED(status) &&
		    WTERMSIG(status) == SIGKILL);
	await_end_of(xrcd, told->newest_qpn);
	pass_messages(srq, 3);
	assert_true(!ibv_destroy_qp(a.qp) && !ibv_destroy_qp(b.qp));
	await_end_of(xrcd, told->qpn);
}

TEST(a_killed_holder_harms_no_other_and_leaves_nothing)
{
	unsigned int rounds = (unsigned int)strtoul(getenv("KILL_ROUNDS") ?: "20", NULL, 10);

	file = memfd_create("domain", MFD_CLOEXEC);
	told = mmap(NULL, sizeof(*told), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	struct ibv_xrcd *xrcd = open_domain(file, O_CREAT);
	struct ibv_srq *srq = create_srq(xrcd, rig.pd, b.cq);

	for (unsigned int round = 0; round < rounds; round++)
		kill_one(xrcd, srq, round);
	assert_true(!ibv_destroy_srq(srq) && !ibv_close_xrcd(xrcd));
	assert_fails(open_domain(file, 0), EAGAIN);
	assert_true(!ibv_dereg_mr(a.mr) && !ibv_dereg_mr(b.mr) && !ibv_dealloc_pd(rig.pd));
}
