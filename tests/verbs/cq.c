/* Arming, channels, resizing and overrun. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>

#include "cancellable.h"
#include "rig.h"

static void send_one(unsigned int flags)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND, NULL, 0);

	wr.send_flags |= flags;
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)) | post(a.qp, wr));
	done(a.cq);
}

static void take_event(void)
{
	struct ibv_cq *cq;
	void *context;

	assert_true(readable(rig.channel->fd, 5000));
	assert_ok(ibv_get_cq_event(rig.channel, &cq, &context));
	assert_true(cq == b.cq && context == &b);
	ibv_ack_cq_events(cq, 1);
}

TEST(arming_gives_one_event_for_the_next_completion)
{
	open_pair();
	send_one(0);
	done(b.cq);
	assert_ok(ibv_req_notify_cq(b.cq, 0));
	assert_false(readable(rig.channel->fd, 20));
	send_one(0);
	send_one(0);
	take_event();
	assert_false(readable(rig.channel->fd, 20));
}

TEST(arming_raises_the_event_that_a_waiting_completion_has_missed)
{
	open_pair();
	for (int round = 0; round < 2; round++) {
		send_one(0);
		assert_ok(ibv_req_notify_cq(b.cq, 0));
		take_event();
		assert_false(readable(rig.channel->fd, 20));
	}
	/* Both have had their event, wherever they lie now. */
	assert_ok(ibv_resize_cq(b.cq, 2 * b.cq->cqe));
	assert_ok(ibv_req_notify_cq(b.cq, 0));
	assert_false(readable(rig.channel->fd, 20));
}

TEST(solicited_arming_raises_no_event_for_a_plain_completion_that_waits)
{
	open_pair();
	send_one(0);
	assert_ok(ibv_req_notify_cq(b.cq, 1));
	assert_false(readable(rig.channel->fd, 20));
	assert_ok(ibv_req_notify_cq(b.cq, 0));
	take_event();
	send_one(IBV_SEND_SOLICITED);
	send_one(0);
	assert_ok(ibv_req_notify_cq(b.cq, 1));
	take_event();
}

TEST(solicited_arming_waits_for_a_solicited_or_failed_completion)
{
	open_pair();
	assert_ok(ibv_req_notify_cq(b.cq, 1));
	send_one(0);
	assert_false(readable(rig.channel->fd, 20));
	send_one(IBV_SEND_SOLICITED);
	take_event();
	assert_ok(ibv_req_notify_cq(b.cq, 1) | post_recv(b.qp, 1, span(&b, 0, 8)));
	assert_ok(move_to(b.qp, IBV_QPS_ERR));
	take_event();
}

TEST(each_event_is_an_edge_for_epoll)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(0);

	open_pair();
	assert_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, rig.channel->fd, &event));
	for (int i = 0; i < 2; i++) {
		assert_ok(ibv_req_notify_cq(b.cq, 0));
		send_one(0);
		assert_int_equal(epoll_wait(epoll, &event, 1, 5000), 1);
	}
	take_event();
	take_event();
	close(epoll);
}

static void *wait_for_event(void *argument)
{
	struct ibv_cq *cq;
	void *context;

	__atomic_store_n((int *)argument, ibv_get_cq_event(rig.channel, &cq, &context) ? errno : -1,
			 __ATOMIC_RELEASE);
	return NULL;
}

static void ignore(int signal)
{
	(void)signal;
}

TEST(a_wait_honours_nonblocking_signals_and_cancellation)
{
	pthread_t thread;
	void *result;
	int outcome = 0;

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL);
	pthread_create(&thread, NULL, wait_for_event, &outcome);
	while (!__atomic_load_n(&outcome, __ATOMIC_ACQUIRE) && !usleep(5000))
		pthread_kill(thread, SIGUSR1);
	pthread_join(thread, NULL);
	assert_int_equal(outcome, EINTR);

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore, .sa_flags = SA_RESTART },
		  NULL);
	pthread_create(&thread, NULL, run_cancellable,
		       &(struct cancellable){ wait_for_event, &outcome });
	usleep(20000);
	pthread_kill(thread, SIGUSR1);
	usleep(20000);
	pthread_cancel(thread);
	pthread_join(thread, &result);
	assert_ptr_equal(result, PTHREAD_CANCELED);

	fcntl(rig.channel->fd, F_SETFL, O_NONBLOCK);
	wait_for_event(&outcome);
	assert_int_equal(outcome, EAGAIN);
}

TEST(destroying_a_cq_withdraws_its_unread_events)
{
	open_pair();
	assert_ok(ibv_req_notify_cq(b.cq, 0));
	send_one(0);
	assert_true(readable(rig.channel->fd, 5000));
	assert_ok(ibv_destroy_qp(b.qp) | ibv_destroy_cq(b.cq));
	assert_false(readable(rig.channel->fd, 0));
}

TEST(sizes_and_vectors_are_checked)
{
	int vectors = rig.context->num_comp_vectors;

	assert_non_null(ibv_create_cq(rig.context, 1, NULL, NULL, vectors - 1));
	assert_fails(ibv_create_cq(rig.context, 1, NULL, NULL, vectors), EINVAL);
	assert_fails(ibv_create_cq(rig.context, 0, NULL, NULL, 0), EINVAL);
	assert_fails(ibv_create_cq(rig.context, rig.device.max_cqe + 1, NULL, NULL, 0), EINVAL);
}

static void flush_receives(int first, int count)
{
	for (int i = first; i < first + count; i++)
		assert_ok(post_recv(a.qp, i, span(&a, 0, 8)));
}

TEST(resizing_keeps_the_completions_in_order)
{
	a.cq = ibv_create_cq(rig.context, 7, NULL, NULL, 0);
	open_pair();
	assert_ok(move_to(a.qp, IBV_QPS_ERR));
	flush_receives(0, 5);
	for (int i = 0; i < 4; i++)
		next_wc(a.cq);
	flush_receives(5, 5);
	assert_int_equal(ibv_resize_cq(a.cq, 2), EINVAL);
	assert_ok(ibv_resize_cq(a.cq, 40));
	assert_true(a.cq->cqe >= 40);
	flush_receives(10, 30);
	for (int i = 4; i < 40; i++)
		assert_int_equal(next_wc(a.cq).wr_id, i);
}

TEST(an_overrun_raises_cq_err_and_fails_the_qp)
{
	a.cq = ibv_create_cq(rig.context, 3, NULL, NULL, 0);
	open_pair();
	for (int i = 0; i <= a.cq->cqe; i++)
		post_op(IBV_WR_RDMA_WRITE, 0, 8);
	expect_event(IBV_EVENT_CQ_ERR, a.cq);
	expect_event(IBV_EVENT_QP_FATAL, a.qp);
	assert_int_equal(state_of(a.qp), IBV_QPS_ERR);
}
