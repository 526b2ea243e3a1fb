/* A stopped process, to which short-lived programs send. The caller leaves the agent few lanes. */
#include <signal.h>
#include <sys/wait.h>

#include "process/kit.h"

#define VISITORS 60
#define BYTES 5000

static struct {
	uint32_t sleepers_qpn, lasts_qpn, visitors_qpns[VISITORS];
	int visitor;
	bool has_sent;
} * board;

static uint8_t buffer[BYTES];
static struct ibv_mr *mr;

static struct ibv_qp *open_qp(void)
{
	struct ibv_pd *pd = open_pd();

	mr = ibv_reg_mr(pd, buffer, BYTES, EVERY_RIGHT);
	require(mr);
	return new_qp(pd, ibv_create_cq(pd->context, QUEUE_DEPTH, NULL, NULL, 0));
}

static void sleep_and_receive(void)
{
	struct ibv_qp *qp = open_qp();

	board->sleepers_qpn = qp->qp_num;
	raise(SIGSTOP);
	connect_qp(qp, board->lasts_qpn, BUSY_HOST_TIMEOUT);
	require(!post_receive(qp, 0, mr, buffer, BYTES));
	require(await_completion(qp->recv_cq).status == IBV_WC_SUCCESS);
	require(has_pattern(buffer, BYTES, VISITORS));
}

static struct ibv_qp *send_to_sleeper(uint32_t *qpn, uint8_t timeout)
{
	struct ibv_qp *qp = open_qp();

	*qpn = qp->qp_num;
	write_pattern(buffer, BYTES, (uint32_t)board->visitor);
	connect_qp(qp, board->sleepers_qpn, timeout);
	require(!post_send(qp, 0, mr, buffer, BYTES));
	return qp;
}

static void visit(void)
{
	send_to_sleeper(&board->visitors_qpns[board->visitor], BUSY_HOST_TIMEOUT);
}

/* It has the number of an earlier visitor, whose message still lies in the sleeper's ring. */
static void visit_and_stay(void)
{
	struct ibv_qp *qp = send_to_sleeper(&board->lasts_qpn, 16);

	__atomic_store_n(&board->has_sent, true, __ATOMIC_RELEASE);
	require(await_completion(qp->send_cq).status == IBV_WC_SUCCESS);
}

int main(void)
{
	bool is_reused = false;

	board = shared_memory(sizeof(*board));

	pid_t sleeper = start_child(sleep_and_receive);

	require(waitpid(sleeper, NULL, WUNTRACED) == sleeper);
	for (; board->visitor < VISITORS; board->visitor++)
		require(!await_child(start_child(visit)));

	pid_t last = start_child(visit_and_stay);

	await(__atomic_load_n(&board->has_sent, __ATOMIC_ACQUIRE));
	for (int i = 0; i < VISITORS; i++)
		is_reused |= board->visitors_qpns[i] == board->lasts_qpn;
	require(is_reused && !kill(sleeper, SIGCONT));
	require(!await_child(last) && !await_child(sleeper));
	return EXIT_SUCCESS;
}
