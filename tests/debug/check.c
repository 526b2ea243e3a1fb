/* Each finding of --check, with the object and the call that it names. */
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "verbs/rerun.h"

#define PLACE "\\(\\) at [^ ]+\\+0x[0-9a-f]+"

#define BUG(name, pattern) TEST_PRINTS(name, "URNIC_CHECK=1", "^urnic: check: " pattern)

BUG(a_buffer_changed_before_its_completion,
    "QP 0x[0-9a-f]+, from ibv_create_qp" PLACE
    ": the buffer of request 0x1, 5000 bytes at 0x[0-9a-f]+, was changed before its completion")
{
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 5000);
	a.buffer[4999]++;
	done(a.cq);
}

BUG(a_buffer_changed_between_polls, "QP .* was changed before its completion")
{
	open_pair();
	post_op(IBV_WR_SEND, 0, 8);
	assert_true(stays_empty(a.cq));
	a.buffer[0]++;
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	done(a.cq);
}

BUG(a_buffer_unmapped_before_its_completion, "QP .* was unmapped before its completion")
{
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	mprotect(a.buffer, 4096, PROT_NONE);
	done(a.cq);
}

BUG(a_receive_into_unmapped_memory, "memory region 0x[0-9a-f]+, from ibv_reg_mr" PLACE
				    ": unmapped or protected while a receive of QP")
{
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	make_hole(b.buffer, 4096);
	post_op(IBV_WR_SEND, 0, 8);
	expect(b.cq, IBV_WC_LOC_PROT_ERR);
}

BUG(a_region_deregistered_under_a_send,
    "memory region 0x[0-9a-f]+, from ibv_reg_mr" PLACE
    ": deregistered while request 0x1 of QP 0x[0-9a-f]+ still uses it")
{
	rig.attr.min_rnr_timer = 0;
	open_pair();
	post_op(IBV_WR_SEND, 0, 8);
	assert_ok(ibv_dereg_mr(a.mr));
}

BUG(a_region_deregistered_under_a_receive, "memory region .*: deregistered while receive 0x7 of QP")
{
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 8)) | ibv_dereg_mr(b.mr));
}

BUG(a_send_queue_of_unsignalled_requests,
    "QP .*: all 64 entries of its send queue hold unsignalled requests")
{
	open_pair();
	for (int i = 0; i < DEPTH; i++)
		assert_ok(post(a.qp, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE }));
}

static void take_event(void)
{
	struct ibv_cq *cq;
	void *context;

	open_pair();
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	assert_ok(ibv_get_cq_event(rig.channel, &cq, &context));
}

BUG(an_event_never_acknowledged,
    "CQ, from ibv_create_cq" PLACE ": 1 completion events were never acknowledged$")
{
	take_event();
}

static void *acknowledge_late(void *cq)
{
	sleep(4);
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

BUG(a_destruction_that_waits_for_an_acknowledgement,
    "CQ, .* never acknowledged, so its destruction waits for ever")
{
	pthread_t thread;

	take_event();
	assert_ok(pthread_create(&thread, NULL, acknowledge_late, a.cq) | ibv_destroy_qp(a.qp));
	assert_ok(ibv_destroy_cq(a.cq));
	pthread_join(thread, NULL);
}

static struct rdma_cm_event *take_cm_event(void)
{
	struct sockaddr_in to = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	assert_ok(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	assert_ok(rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, 1000));
	assert_ok(rdma_get_cm_event(channel, &event));
	assert_ok(rdma_ack_cm_event(event) | rdma_resolve_route(id, 1000));
	assert_ok(rdma_get_cm_event(channel, &event));
	return event;
}

/* So that a leak checker can see it. */
static struct rdma_cm_event *volatile kept_event;

BUG(a_cm_event_never_acknowledged,
    "rdma_cm id 0x.*: 1 events were never acknowledged with rdma_ack_cm_event\\(\\); the first was RDMA_CM_EVENT_ROUTE_RESOLVED$")
{
	kept_event = take_cm_event();
}

static void *acknowledge_cm_event_late(void *event)
{
	sleep(4);
	rdma_ack_cm_event(event);
	return NULL;
}

BUG(an_id_whose_destruction_waits_for_an_acknowledgement,
    "rdma_cm id .*, so its destruction waits for ever; the first was RDMA_CM_EVENT_ROUTE_RESOLVED")
{
	struct rdma_cm_event *event = take_cm_event();
	struct rdma_cm_id *id = event->id;
	struct rdma_event_channel *channel = id->channel;
	pthread_t thread;

	assert_ok(pthread_create(&thread, NULL, acknowledge_cm_event_late, event));
	assert_ok(rdma_destroy_id(id));
	pthread_join(thread, NULL);
	rdma_destroy_event_channel(channel);
}

BUG(an_object_leaked_at_exit, "PD, from ibv_alloc_pd" PLACE ": leaked at exit")
{
	assert_non_null(ibv_alloc_pd(ibv_open_device(rig.context->device)));
}

TEST(a_correct_program_hears_nothing)
{
	if (!rerun_with("URNIC_CHECK=1")) {
		assert_null(strstr(printed, "urnic:"));
		return;
	}
	open_pair();
	for (int i = 0; i < 3 * DEPTH; i++) {
		struct ibv_sge sge = span(&a, 0, 100);
		struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

		/* Inline data is the program's again at once. */
		wr.send_flags = IBV_SEND_INLINE;
		assert_ok(post(a.qp, wr));
		a.buffer[0]++;
		post_op(i % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, 0, 100);
		done(a.cq);
		a.buffer[1]++;
		if (i == DEPTH)
			reconnect();
	}
	/* It is the device that changes this one, in the queue's own order. */
	struct ibv_sge sge = span(&a, 0, 100);

	post_op(IBV_WR_RDMA_WRITE, 0, 100);
	assert_ok(post(a.qp, request(IBV_WR_RDMA_READ, &sge, 5000)));
	while (!all_zero(a.buffer, 100))
		state_of(a.qp);
	done(a.cq);
	done(a.cq);
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)) | move_to(b.qp, IBV_QPS_ERR) |
		  ibv_dereg_mr(b.mr) | ibv_dereg_mr(a.mr));
	assert_ok(ibv_destroy_qp(a.qp) | ibv_destroy_qp(b.qp) | ibv_destroy_cq(a.cq) |
		  ibv_destroy_cq(b.cq) | ibv_dealloc_pd(rig.pd));
}

TEST(a_forked_child_may_change_its_copy_of_a_buffer_in_flight)
{
	int status;

	if (!rerun_with("URNIC_CHECK=1")) {
		assert_null(strstr(printed, "was changed"));
		return;
	}
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 100);

	pid_t pid = fork();

	if (!pid) {
		a.buffer[0]++;
		_exit(ibv_poll_cq(b.cq, 1, &(struct ibv_wc){ 0 }));
	}
	assert_true(waitpid(pid, &status, 0) == pid && !status);
	done(a.cq);
}

/* Debian's librdmacm keeps a few bytes for each device. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:librdmacm.so\n";
}
