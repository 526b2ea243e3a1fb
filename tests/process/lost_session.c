/* A process whose session no agent can take over learns that its device has failed. */
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/wait.h>

#include "check.h"
#include "kit.h"

static struct ibv_pd *pd;
static struct loop *loop;

static void expect_cm_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	require(!rdma_get_cm_event(channel, &event) && event->event == type);
	rdma_ack_cm_event(event);
}

static void sleep_through_the_hand_over(void)
{
	struct sockaddr_in any = { AF_INET, htons(7000) };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct ibv_async_event event;
	struct rdma_cm_id *listener;

	loop = open_loop(pd = open_pd());
	require(channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	require(!rdma_bind_addr(listener, (struct sockaddr *)&any) && !rdma_listen(listener, 1));
	require(!post_receive(loop->receiver, 0, loop->mr, loop->in, 1));
	raise(SIGSTOP);

	require(!ibv_get_async_event(pd->context, &event));
	require(event.event_type == IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	require(await_completion(loop->cq).status == IBV_WC_WR_FLUSH_ERR);
	expect_cm_event(channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
	close_loop(loop);
	close_pd(pd);
	check_traffic(open_pd());
}

CHILD_TEST(a_process_that_the_next_agent_does_not_know_is_told_and_can_begin_again)
{
	pid_t child = start_child(sleep_through_the_hand_over);
	int status;

	require(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));

	pid_t agent = agent_pid();

	require(agent && !kill(agent, SIGKILL));
	/* Only the stopped process has the old state, so the next agent gives up waiting for it. */
	check_traffic(pd = open_pd());
	kill(child, SIGCONT);
	require(!await_child(child));
}
