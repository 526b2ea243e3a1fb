/* Malformed messages and commands, the commands that librdmacm keeps for AF_IB, and the agent's
 * death. */
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>

#include "abi/protocol.h"
#include "base/sys.h"
#include "devfs/ids.h"
#include "verbs/rig.h"

static int connect_to_agent(void)
{
	struct sockaddr_un address;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	assert_ok(
		connect(fd, (struct sockaddr *)&address,
			instance_address(&(struct instance){ geteuid(), NO_GROUP }, 0, &address)));
	return fd;
}

static int call(int fd, struct message *message, const struct fd_list *fds)
{
	return message_send(fd, message, fds) ?: message_receive(fd, message, NULL, 0) ?: message->status;
}

static void check_that_traffic_flows(void)
{
	post_op(IBV_WR_RDMA_WRITE, 0, 100000);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 100000);
}

TEST(a_client_that_talks_nonsense_harms_nobody)
{
	unsigned long before = read_counter("hw_counters/bad_commands");
	struct message message = { .hello.version = PROTOCOL_VERSION + 1 };
	int fd = connect_to_agent();
	uint64_t random = 1;

	open_pair();
	assert_int_equal(call(fd, &message, NULL), EPROTONOSUPPORT);
	close(fd);
	fd = connect_to_agent();
	assert_int_equal(call(fd, &(struct message){ .type = MESSAGE_OPEN_LANE }, NULL), EPROTO);
	close(fd);
	fd = connect_to_agent();
	assert_ok(call(fd, &(struct message){ .hello.version = PROTOCOL_VERSION },
		       &(struct fd_list){ 1, { rig.channel->fd } }));
	assert_int_equal(call(fd,
			      &(struct message){ .type = MESSAGE_CLOSE_LANE,
						 .lane.lane_id = qpn_lane_id(a.qp->qp_num) },
			      NULL),
			 EPERM);
	for (int i = 0; i < 20000; i++) {
		/* Mostly small values, which reach further than large ones. */
		for (size_t at = 0; at < sizeof(message); at += 4)
			memcpy((char *)&message + at,
			       &(uint32_t){ (uint32_t)(next_random(&random) >> (i % 2 ? 60 : 0)) },
			       4);
		message.type = i % 4 ? MESSAGE_CM
				     : 1 + (uint32_t)(next_random(&random) % (MESSAGE_TYPES - 1));
		assert_int_not_equal(call(fd, &message, NULL), ECONNRESET);
	}
	assert_int_equal(write(fd, "junk", 4), 4);
	assert_ok(read(fd, &message, 1));
	close(fd);
	assert_true(read_counter("hw_counters/bad_commands") > before);
	check_that_traffic_flows();
}

/* Has the agent list objects of all kinds. Returns how many of them match. */
static int count_listed(int fd, bool (*matches)(const struct object_facts *facts))
{
	struct message message = {
		.type = MESSAGE_COMMAND,
		.command = { DEVICE_COMMAND_LIST, .kinds = (1 << LISTED_KINDS) - 1 },
	};
	int ends[2], found = 0;
	struct fd_list fds;

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	assert_ok(call(fd, &message, &(struct fd_list){ 1, { ends[1] } }));
	close(ends[1]);
	/* Nothing is read until every process has closed its end. */
	assert_int_equal(poll(&(struct pollfd){ ends[0], POLLRDHUP }, 1, 10000), 1);
	while (!message_receive(ends[0], &message, &fds, 0)) {
		struct object_facts facts;

		for (uint32_t i = 0; i < message.report.count; i++) {
			assert_int_equal(
				pread(fds.fds[0], &facts, sizeof(facts), i * sizeof(facts)),
				sizeof(facts));
			found += matches(&facts);
		}
		fd_list_close(&fds);
	}
	close(ends[0]);
	return found;
}

static bool is_region_of_123(const struct object_facts *facts)
{
	return facts->kind == LISTED_MR && facts->mr.length == 123;
}

TEST(a_reader_that_is_kept_waiting_gets_the_whole_list)
{
	enum {
		REGIONS = 20000
	};
	int fd = connect_to_agent();

	open_pair();
	for (int i = 0; i < REGIONS; i++)
		assert_non_null(ibv_reg_mr(rig.pd, a.buffer, 123, 0));
	assert_ok(call(fd, &(struct message){ .hello.version = PROTOCOL_VERSION }, NULL));
	assert_int_equal(count_listed(fd, is_region_of_123), REGIONS);
}

static void *make_and_change_objects(void *stop)
{
	while (!load_relaxed((bool *)stop)) {
		struct ibv_pd *pd = ibv_alloc_pd(rig.context);
		struct ibv_mr *mr = ibv_reg_mr(rig.pd, a.buffer, 1, 0);
		struct ibv_cq *cq = ibv_create_cq(rig.context, 1, NULL, NULL, 0);
		struct ibv_srq *srq =
			ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
		struct ibv_qp *qp = ibv_create_qp(
			pd, &(struct ibv_qp_init_attr){ NULL, cq, cq, srq, .qp_type = IBV_QPT_RC });

		assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_TRANSLATION,
				       pd, a.buffer, 2, 0));
		assert_ok(ibv_resize_cq(cq, 100));
		assert_ok(ibv_destroy_qp(qp) ?: ibv_destroy_srq(srq) ?: ibv_destroy_cq(cq));
		assert_ok(ibv_dereg_mr(mr) ?: ibv_dealloc_pd(pd));
	}
	return NULL;
}

static bool is_half_made(const struct object_facts *facts)
{
	return (facts->kind == LISTED_MR && !facts->mr.length) ||
	       (facts->kind == LISTED_CQ && !facts->cq.entries) ||
	       (facts->kind == LISTED_QP && facts->qp.type != IBV_QPT_RC);
}

TEST(objects_are_listed_whole_while_they_come_and_go)
{
	int fd = connect_to_agent(), half_made = 0;
	bool stop = false;
	pthread_t maker;

	open_pair();
	assert_ok(call(fd, &(struct message){ .hello.version = PROTOCOL_VERSION }, NULL));
	assert_ok(pthread_create(&maker, NULL, make_and_change_objects, &stop));
	for (int i = 0; i < 200; i++)
		half_made += count_listed(fd, is_half_made);
	store_relaxed(&stop, true);
	pthread_join(maker, NULL);
	assert_int_equal(half_made, 0);
}

static int command(int fd, uint32_t number, const void *body, uint16_t size, uint16_t reply_size)
{
	char bytes[1024];

	memcpy(bytes, &(struct rdma_ucm_cmd_hdr){ number, size, reply_size }, 8);
	memcpy(bytes + 8, body, size);
	return write(fd, bytes, 8 + size) < 0 ? errno : 0;
}

#define COMMAND(fd, name, body, reply_size) \
	command(fd, RDMA_USER_CM_CMD_##name, &(body), sizeof(body), reply_size)

TEST(malformed_rdma_cm_commands_are_refused_and_counted)
{
	unsigned long before = read_counter("hw_counters/bad_commands");
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);
	struct rdma_ucm_create_id create = { .response = 8, .ps = RDMA_PS_TCP };
	struct rdma_ucm_listen listen = { .id = 12345 };

	assert_fails(write(fd, "x", 1), EINVAL);
	assert_int_equal(command(fd, 999, "", 0, 0), EINVAL);
	assert_int_equal(command(fd, RDMA_USER_CM_CMD_CREATE_ID, &create, 8, 4), EINVAL);
	assert_int_equal(COMMAND(fd, CREATE_ID, create, 0), ENOSPC);
	assert_int_equal(COMMAND(fd, LISTEN, listen, 0), ENOENT);
	assert_int_equal(read_counter("hw_counters/bad_commands"), before + 5);
	assert_int_equal(COMMAND(fd, CREATE_ID, create, 4), EFAULT);
	assert_ok(close(fd));
}

TEST(a_file_that_takes_a_channels_number_is_a_file)
{
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR), ends[2];
	char byte;

	assert_true(!pipe(ends) && dup2(ends[1], fd) == fd);
	assert_true(write(fd, "x", 1) == 1 && read(ends[0], &byte, 1) == 1 && byte == 'x');
}

TEST(the_newer_commands_bind_resolve_query_join_and_write_events)
{
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR);
	struct sockaddr_in loopback = { AF_INET, htons(7000), { htonl(INADDR_LOOPBACK) } },
			   group = { AF_INET, 0, { htonl(0xef010101) } };
	struct rdma_ucm_query_addr_resp found;
	struct rdma_ucm_event_resp event;
	uint32_t id, membership, path[20];
	struct rdma_ucm_create_id create = { 1, (uintptr_t)&id, RDMA_PS_UDP };
	struct rdma_ucm_get_event get = { (uintptr_t)&event };

	assert_ok(COMMAND(fd, CREATE_ID, create, 4));

	struct rdma_ucm_bind bind = { id, sizeof(loopback) };
	struct rdma_ucm_resolve_addr resolve = { id, 1000, 0, sizeof(loopback) };
	struct rdma_ucm_join_mcast join = { (uintptr_t)&membership, 2, id, sizeof(group),
					    RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER };
	struct rdma_ucm_resolve_route route = { id, 1000 };
	struct rdma_ucm_query query = { (uintptr_t)&found, id, RDMA_USER_CM_QUERY_ADDR };

	memcpy(&bind.addr, &loopback, sizeof(loopback));
	memcpy(&resolve.dst_addr, &loopback, sizeof(loopback));
	memcpy(&join.addr, &group, sizeof(group));
	assert_ok(COMMAND(fd, BIND, bind, 0) ?: COMMAND(fd, RESOLVE_ADDR, resolve, 0) ?: COMMAND(fd, JOIN_MCAST, join, 4) ?: COMMAND(fd, RESOLVE_ROUTE, route, 0));
	assert_ok(command(fd, 24, (uint32_t[]){ id, 0, UCM_USER, 5, 77, 0 }, 24, 0));
	for (int i = 0; i < 4; i++) {
		assert_ok(COMMAND(fd, GET_EVENT, get, sizeof(event)));
		assert_int_equal(event.event, ((int[]){ UCM_ADDR_RESOLVED, UCM_MULTICAST_JOIN,
							UCM_ROUTE_RESOLVED, UCM_USER })[i]);
	}
	assert_true(event.status == 5 && event.param.conn.qp_num == 77);

	assert_ok(COMMAND(fd, QUERY, query, sizeof(found)));
	assert_true(found.node_guid == rig.device.node_guid &&
		    !memcmp(&found.dst_addr, &loopback, 8));
	query.option = RDMA_USER_CM_QUERY_GID;
	assert_ok(COMMAND(fd, QUERY, query, sizeof(found)));
	assert_memory_equal((char *)&found.src_addr + 8, &rig.attr.ah_attr.grh.dgid, 16);
	query = (struct rdma_ucm_query){ (uintptr_t)path, id, RDMA_USER_CM_QUERY_PATH };
	assert_true(!COMMAND(fd, QUERY, query, sizeof(path)) && path[0] == 1 &&
		    !memcmp(path + 6, &rig.attr.ah_attr.grh.dgid, 16));
	assert_ok(close(fd));
}

TEST(the_agents_death_leaves_old_qps_working_and_new_ones_too)
{
	int fd = connect_to_agent();
	struct ucred agent;

	/* Elsewhere the agent may be serving the user's own programs. */
	if (!getenv("URNIC_ISOLATED"))
		skip();
	open_pair();
	assert_ok(post_recv(a.qp, 1, span(&a, 0, 8)));
	assert_ok(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &agent, &(socklen_t){ sizeof(agent) }) |
		  kill(agent.pid, SIGKILL));
	assert_false(readable(rig.context->async_fd, 500));
	assert_true(stays_empty(a.cq));
	check_that_traffic_flows();
	memset(b.buffer, 0, BUFFER_SIZE);
	open_pair();
	check_that_traffic_flows();
}
