/* The NETLINK_RDMA socket, as a program that writes its own requests uses it. */
#include <fcntl.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <rdma/rdma_netlink.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "verbs/rig.h"

#define NLDEV(name) RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##name)
#define ATTR(name) RDMA_NLDEV_ATTR_##name
/* Their dump is several times a socket's buffer. */
#define MANY_QPS 10000

struct question {
	struct nlmsghdr header;
	struct {
		struct nlattr header;
		uint32_t value;
	} attributes[4];
};

static union {
	struct nlmsghdr header;
	char bytes[4096];
} answer;

static const struct sockaddr_nl kernel = { AF_NETLINK };

static void add(struct question *question, uint16_t type, uint32_t value)
{
	size_t index = (question->header.nlmsg_len - NLMSG_HDRLEN) / 8;

	question->attributes[index].header = (struct nlattr){ 8, type };
	question->attributes[index].value = value;
	question->header.nlmsg_len += 8;
}

static struct question about_device(uint16_t type, uint16_t flags)
{
	struct question question = { { NLMSG_HDRLEN, type, NLM_F_REQUEST | flags, 42 } };

	add(&question, ATTR(DEV_INDEX), (uint32_t)ibv_get_device_index(rig.context->device));
	return question;
}

static int open_socket(int flags)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | flags, NETLINK_RDMA);

	assert_true(fd >= 0);
	return fd;
}

static void ask(int fd, struct question question)
{
	assert_int_equal(write(fd, &question, question.header.nlmsg_len),
			 question.header.nlmsg_len);
}

/* Reads the next message into `answer`, and returns its type. */
static int next(int fd)
{
	assert_true(readable(fd, 10000));

	ssize_t size = read(fd, &answer, sizeof(answer));

	assert_int_equal(size, answer.header.nlmsg_len);
	return answer.header.nlmsg_type;
}

static int next_error(int fd)
{
	assert_int_equal(next(fd), NLMSG_ERROR);
	return -((struct nlmsgerr *)NLMSG_DATA(&answer))->error;
}

#define for_each_attribute(attribute, start, end)                                           \
	for (struct nlattr *attribute = (void *)(start); (char *)attribute < (char *)(end); \
	     attribute = (void *)((char *)attribute + NLA_ALIGN(attribute->nla_len)))

static struct nlattr *find(uint16_t type)
{
	for_each_attribute(attribute, NLMSG_DATA(&answer),
			   answer.bytes + answer.header.nlmsg_len) if (attribute->nla_type ==
								       type) return attribute;
	fail_msg("the answer has no attribute %u", type);
	abort();
}

static uint64_t value_of(uint16_t type)
{
	struct nlattr *attribute = find(type);
	uint64_t value = 0;

	memcpy(&value, attribute + 1, attribute->nla_len - sizeof(*attribute));
	return value;
}

/* Reads the rest of a dump, and counts the entries in its tables of this type. */
static int count_entries(int fd, uint16_t type)
{
	int count = 0;

	while (next(fd) != NLMSG_DONE) {
		struct nlattr *table = find(type);

		for_each_attribute(entry, table + 1, (char *)table + table->nla_len) count++;
	}
	return count;
}

static void expect_device(int fd)
{
	assert_int_equal(next(fd), NLDEV(GET));
	assert_string_equal((char *)(find(ATTR(DEV_NAME)) + 1),
			    ibv_get_device_name(rig.context->device));
}

static void create_many_qps(void)
{
	rig.init.cap = (struct ibv_qp_cap){ 1, 1, 1, 1 };
	for (int i = 0; i < MANY_QPS; i++)
		create_qp(&a);
}

TEST(the_device_is_the_one_that_the_verbs_describe)
{
	int fd = open_socket(0);

	ask(fd, about_device(NLDEV(GET), 0));
	expect_device(fd);
	assert_int_equal(value_of(ATTR(NODE_GUID)), be64toh(rig.device.node_guid));
	assert_int_equal(value_of(ATTR(CAP_FLAGS)), rig.device.device_cap_flags);
	assert_false(readable(fd, 0));
	close(fd);
}

TEST(the_device_file_is_the_one_that_opens)
{
	struct question question = { { NLMSG_HDRLEN + 12, NLDEV(GET_CHARDEV), NLM_F_REQUEST },
				     { { { 12, ATTR(CHARDEV_TYPE) } } } };
	int fd = open_socket(0), file = open("/dev/infiniband/rdma_cm", O_RDWR);
	char *name = (char *)&question + NLMSG_HDRLEN + NLA_HDRLEN;
	struct stat status;

	memcpy(name, "rdma_cm", 8);
	ask(fd, question);
	assert_int_equal(next(fd), NLDEV(GET_CHARDEV));
	assert_ok(fstat(file, &status));
	assert_int_equal(value_of(ATTR(CHARDEV)), status.st_rdev);
	assert_int_equal(value_of(ATTR(CHARDEV_ABI)), 4);
	memcpy(name, "rdma_cmx", 8); /* NOLINT(bugprone-not-null-terminated-result) */
	ask(fd, question);
	assert_int_equal(next_error(fd), ENOENT);
	close(file);
	close(fd);
}

TEST(each_way_to_send_works_and_so_does_a_duplicate)
{
	struct question question = about_device(NLDEV(GET), 0);
	size_t size = question.header.nlmsg_len;
	struct iovec parts[] = { { &question, 5 }, { (char *)&question + 5, size - 5 } };
	struct msghdr message = { (void *)&kernel, sizeof(kernel), parts, 2 };
	struct mmsghdr two[] = { { message }, { message } };
	int original = open_socket(0), fd = dup(original);

	close(original);
	assert_int_equal(send(fd, &question, size, 0), size);
	assert_int_equal(sendto(fd, &question, size, 0, (const void *)&kernel, sizeof(kernel)),
			 size);
	assert_int_equal(sendmsg(fd, &message, 0), size);
	assert_int_equal(sendmmsg(fd, two, 2, 0), 2);
	assert_int_equal(two[1].msg_len, size);
	assert_ok(connect(fd, (const void *)&kernel, sizeof(kernel)));
	assert_int_equal(writev(fd, parts, 2), size);
	for (int i = 0; i < 6; i++)
		expect_device(fd);
	assert_false(readable(fd, 0));
	close(fd);
}

TEST(a_reply_comes_from_the_kernels_address_and_can_be_peeked_at)
{
	struct sockaddr_nl own = { AF_NETLINK, .nl_pid = 12345 }, from;
	struct iovec data = { &answer, 20 };
	struct msghdr message = { &from, sizeof(from), &data, 1 };
	struct epoll_event event = { EPOLLIN | EPOLLET };
	int fd = open_socket(SOCK_NONBLOCK), poller = epoll_create1(0);

	assert_ok(bind(fd, (void *)&own, sizeof(own)) |
		  epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event));
	assert_fails(recv(fd, &answer, sizeof(answer), 0), EAGAIN);
	ask(fd, about_device(NLDEV(GET), NLM_F_ACK));
	assert_int_equal(epoll_wait(poller, &event, 1, 0), 1);

	ssize_t size = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);

	assert_int_equal(recvmsg(fd, &message, MSG_PEEK), 20);
	assert_true(message.msg_flags & MSG_TRUNC);
	assert_memory_equal(&from, &kernel, sizeof(from));
	assert_int_equal(
		recvfrom(fd, &answer, sizeof(answer), 0, (void *)&from, &message.msg_namelen),
		size);
	assert_memory_equal(&from, &kernel, sizeof(from));
	assert_true(answer.header.nlmsg_pid == own.nl_pid && answer.header.nlmsg_seq == 42);
	assert_ok(next_error(fd));
	close(poller);
	close(fd);
}

TEST(malformed_requests_get_an_error_and_the_next_an_answer)
{
	struct question good = about_device(NLDEV(GET), 0), bad[9];
	int fd = open_socket(0);

	for (size_t i = 0; i < COUNT(bad); i++)
		bad[i] = good;
	bad[0].header.nlmsg_len = 1000;
	bad[1].header.nlmsg_len = 3;
	bad[2].header.nlmsg_type = UINT16_MAX;
	bad[3].attributes[0].header.nla_len = 9;
	bad[4].attributes[0].header.nla_len = 0;
	bad[5].attributes[0].header.nla_len = 5;
	bad[6].attributes[0].header.nla_type = 999;
	bad[7].attributes[0].value = 1;
	bad[8].header.nlmsg_type = NLDEV(PORT_GET);
	for (size_t i = 0; i < COUNT(bad); i++) {
		assert_int_equal(write(fd, &bad[i], good.header.nlmsg_len), good.header.nlmsg_len);
		assert_int_equal(next_error(fd), EINVAL);
	}
	assert_int_equal(write(fd, "x", 1), 1);
	assert_int_equal(next_error(fd), EINVAL);
	ask(fd, about_device(NLDEV(SET), 0));
	assert_int_equal(next_error(fd), EOPNOTSUPP);

	/* Two in one datagram. */
	struct iovec both[] = { { &bad[7], good.header.nlmsg_len },
				{ &good, good.header.nlmsg_len } };

	assert_int_equal(writev(fd, both, 2), 2 * good.header.nlmsg_len);
	assert_int_equal(next_error(fd), EINVAL);
	expect_device(fd);
	close(fd);
}

TEST(one_qp_is_found_by_its_number_until_it_is_destroyed)
{
	struct question question = about_device(NLDEV(RES_QP_GET), 0);
	int fd = open_socket(0);

	open_pair();
	add(&question, ATTR(PORT_INDEX), 1);
	add(&question, ATTR(RES_LQPN), a.qp->qp_num);
	ask(fd, question);
	assert_int_equal(next(fd), NLDEV(RES_QP_GET));
	assert_int_equal(value_of(ATTR(RES_RQPN)), b.qp->qp_num);
	assert_int_equal(value_of(ATTR(RES_PID)), getpid());
	assert_ok(ibv_destroy_qp(a.qp));
	ask(fd, question);
	assert_int_equal(next_error(fd), ENOENT);
	close(fd);
}

TEST(a_long_dump_waits_for_its_reader_and_later_answers_follow_it)
{
	int fd = open_socket(SOCK_NONBLOCK), status;

	create_many_qps();
	ask(fd, about_device(NLDEV(RES_QP_GET), NLM_F_DUMP | NLM_F_ACK));
	ask(fd, about_device(NLDEV(GET), 0));

	pid_t child = fork();

	if (!child) {
		struct question question = about_device(NLDEV(GET), 0);
		int own = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);

		_exit(write(own, &question, question.header.nlmsg_len) < 0 || !readable(own, 0));
	}
	assert_true(waitpid(child, &status, 0) == child && !status);
	assert_int_equal(count_entries(fd, ATTR(RES_QP)), MANY_QPS);
	expect_device(fd);
	assert_false(readable(fd, 20));
	close(fd);
}

static int count_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

TEST(an_abandoned_dump_leaves_nothing_behind)
{
	create_many_qps();
	/* The last test's thread may still be closing its socket. */
	usleep(20000);

	int before = count_descriptors(), fd = open_socket(0);

	ask(fd, about_device(NLDEV(RES_QP_GET), NLM_F_DUMP));
	next(fd);
	close(fd);
	fd = open_socket(0);
	ask(fd, about_device(NLDEV(GET), 0));
	expect_device(fd);
	assert_false(readable(fd, 20));
	close(fd);
	for (double deadline = seconds() + 10; count_descriptors() > before; usleep(1000))
		assert_true(seconds() < deadline);
}

TEST(only_our_replies_reach_the_socket_and_other_sockets_are_left_alone)
{
	struct question question = about_device(NLDEV(GET), 0);
	struct sockaddr_nl own = { AF_NETLINK, .nl_pid = 54321 };
	int fd = open_socket(0), other = socket(AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK);

	assert_ok(bind(fd, (void *)&own, sizeof(own)));
	assert_int_equal(sendto(other, "early", 5, 0, (void *)&own, sizeof(own)), 5);
	ask(fd, question);
	assert_fails(sendto(other, "late", 4, 0, (void *)&own, sizeof(own)), ECONNREFUSED);
	expect_device(fd);
	assert_fails(write(other, &question, question.header.nlmsg_len), ECONNREFUSED);
	close(other);
	close(fd);
}

/* ThreadSanitizer reports each look at an object that is still being filled in. */
#ifndef __SANITIZE_THREAD__
static void *churn(void *stop)
{
	while (!__atomic_load_n((bool *)stop, __ATOMIC_RELAXED)) {
		struct ibv_context *context = ibv_open_device(rig.context->device);
		struct ibv_pd *pd = ibv_alloc_pd(context);
		struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
		struct ibv_qp_init_attr init = { NULL, cq, cq, NULL, { 1, 1, 1, 1 }, IBV_QPT_RC };

		for (int i = 0; i < 50; i++) {
			ibv_dereg_mr(ibv_reg_mr(pd, a.buffer, 8, 0));
			ibv_destroy_qp(ibv_create_qp(pd, &init));
		}
		ibv_destroy_cq(cq);
		ibv_dealloc_pd(pd);
		ibv_close_device(context);
	}
	return NULL;
}

TEST(objects_that_come_and_go_do_not_disturb_a_dump)
{
	int fd = open_socket(0);
	static bool stop;
	pthread_t thread;

	open_pair();
	assert_ok(pthread_create(&thread, NULL, churn, &stop));
	for (double end = seconds() + 0.5; seconds() < end;) {
		ask(fd, about_device(NLDEV(RES_QP_GET), NLM_F_DUMP));
		assert_in_range(count_entries(fd, ATTR(RES_QP)), 2, 3);
		ask(fd, about_device(NLDEV(RES_MR_GET), NLM_F_DUMP));
		assert_in_range(count_entries(fd, ATTR(RES_MR)), 2, 3);
	}
	__atomic_store_n(&stop, true, __ATOMIC_RELAXED);
	assert_ok(pthread_join(thread, NULL));
	close(fd);
}
#endif
