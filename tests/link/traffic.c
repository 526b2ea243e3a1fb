/*
 * Traffic between processes on different hosts, with its data checked. networks.sh runs each test
 * by its name, on host a. HOSTS lists the pids whose network namespaces the other processes enter.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "link/udp/socket.h"
#include "verbs/rig.h"
#include "wire/icrc.h"
#include "wire/transport.h"

#define MAX_PEERS 16
#define QPS 128
#define CHUNK 65536

static struct shared {
	int arrived[4];
	struct member {
		union ibv_gid gid;
		uint8_t *buffer;
		uint32_t rkey, qpns[QPS], home_qpns[QPS];
	} home, peers[MAX_PEERS];
} * shared;
static int peer_count;

static void meet(int step)
{
	double began = seconds();

	__atomic_add_fetch(&shared->arrived[step], 1, __ATOMIC_SEQ_CST);
	for (; __atomic_load_n(&shared->arrived[step], __ATOMIC_SEQ_CST) <= peer_count;
	     usleep(5000))
		assert_true(seconds() - began < 50);
}

static void introduce(struct member *member, const struct end *end)
{
	member->gid = rig.attr.ah_attr.grh.dgid;
	member->buffer = end->buffer;
	member->rkey = end->mr->rkey;
}

/* Runs `peer` in a process on each of the hosts, and `home` here. */
static void run(void (*home)(void), void (*peer)(struct member *self))
{
	char *hosts = getenv("HOSTS"), path[64];
	long pids[MAX_PEERS] = { 0 };
	int status;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	while (hosts && *hosts)
		pids[peer_count++] = strtol(hosts, &hosts, 10);
	assert_ok(ibv_close_device(rig.context));
	for (int i = 0; i < peer_count; i++) {
		if (fork())
			continue;
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		snprintf(path, sizeof(path), "/proc/%ld/ns/net", pids[i]);
		assert_ok(setns(open(path, O_RDONLY), CLONE_NEWNET));
		rig_open();
		introduce(&shared->peers[i], &b);
		peer(&shared->peers[i]);
		_exit(0);
	}
	rig_open();
	introduce(&shared->home, &a);
	home();
	while (wait(&status) > 0)
		assert_int_equal(status, 0);
}

static void open_datagram_qp(struct end *end)
{
	rig.init.qp_type = IBV_QPT_UD;
	create_qp(end);
	bring_up(end->qp, 0, IBV_QPS_RTS);
}

static void send_datagram(struct ibv_ah *ah, uint32_t qpn)
{
	struct ibv_sge sge = span(&a, 0, 64);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = qpn;
	wr.wr.ud.remote_qkey = QKEY;
	assert_ok(post(a.qp, wr));
	done(a.cq);
}

static void take_datagrams(size_t count)
{
	/* One more, which a duplicate would take. */
	for (size_t i = 0; i <= count; i++)
		assert_ok(post_recv(b.qp, i, span(&b, 128 * i, 128)));
	meet(0);
	for (size_t i = 0; i < count; i++) {
		done(b.cq);
		assert_memory_equal(b.buffer + 128 * i + GRH, a.buffer, 64);
	}
	assert_true(stays_empty(b.cq));
}

/* What a card hands the kernel once it has merged one flow's packets: a datagram with all of them.
 */
static void send_merged(void)
{
	struct route route = { gid_from_bytes(&shared->home.gid) };
	struct envelope envelope = { .ip_flags = IPV4_DONT_FRAGMENT };
	struct packet packet = { .length = 64,
				 .opcode = SERVICE_UD | OP_SEND_ONLY,
				 .pkey = DEFAULT_PKEY,
				 .qkey = QKEY };
	size_t size = transport_size(&packet), count = 2 * (size_t)peer_count;
	int fd = udp_socket_sender(true, &envelope.source_port);
	union socket_address to;

	meet(0);
	route.dgid = gid_from_bytes(&shared->peers[0].gid);
	for (; envelope.ip_id < count; envelope.ip_id++) {
		uint8_t *bytes = b.buffer + envelope.ip_id * size;

		packet.dest_qp = shared->peers[envelope.ip_id % peer_count].qpns[0];
		transport_build(bytes, &packet);
		memcpy(bytes + opcodes[packet.opcode].header_size, a.buffer, packet.length);
		icrc_seal(bytes, size, &route, &envelope);
	}
	assert_ok(setsockopt(fd, SOL_UDP, UDP_SEGMENT, &(int){ (int)size }, sizeof(int)));
	assert_int_equal(sendto(fd, b.buffer, count * size, 0, &to.any,
				gid_to_socket(&route.dgid, ROCE_UDP_PORT, 0, &to)),
			 count * size);
	meet(1);
}

static void take_own_datagrams(struct member *self)
{
	open_datagram_qp(&b);
	self->qpns[0] = b.qp->qp_num;
	take_datagrams(2);
	/* The source address in the GRH. */
	assert_memory_equal(b.buffer + 32, shared->home.gid.raw + 12, 4);
	meet(1);
}

TEST(merged_packets_reach_their_own_processes)
{
	run(send_merged, take_own_datagrams);
}

static const char *const groups[] = { "ff00::2:c985:0:1", "ff01::2:c985:0:1", "ff11::1:2",
				      "ff02::2:c985:0:1", "ff0e::5" };

static void send_to_each_group(void)
{
	open_datagram_qp(&a);
	meet(0);
	for (size_t i = 0; i < COUNT(groups); i++) {
		inet_pton(AF_INET6, groups[i], &rig.attr.ah_attr.grh.dgid);
		send_datagram(make_ah(), 0xffffff);
	}
}

static void take_from_each_group(struct member *self)
{
	union ibv_gid group[COUNT(groups)];
	unsigned int seen = 0;

	(void)self;
	open_datagram_qp(&b);
	for (size_t i = 0; i < COUNT(groups); i++) {
		inet_pton(AF_INET6, groups[i], &group[i]);
		assert_ok(ibv_attach_mcast(b.qp, &group[i], 0));
	}
	take_datagrams(COUNT(groups));
	for (size_t i = 0; i < COUNT(groups); i++)
		for (size_t j = 0; j < COUNT(groups); j++)
			seen |= (unsigned int)!memcmp(
					&((struct ibv_grh *)(b.buffer + 128 * i))->dgid, &group[j],
					16)
				<< j;
	assert_int_equal(seen, (1 << COUNT(groups)) - 1);
}

TEST(groups_of_any_scope_leave_the_host)
{
	run(send_to_each_group, take_from_each_group);
}

static void create_qps(struct end *end, struct ibv_qp **qps, uint32_t *numbers)
{
	for (int i = 0; i < QPS; i++) {
		create_qp(end);
		qps[i] = end->qp;
		numbers[i] = end->qp->qp_num;
	}
}

static void connect_qps(struct ibv_qp **qps, const uint32_t *numbers, union ibv_gid gid)
{
	rig.attr.timeout = 14;
	rig.attr.ah_attr.grh.dgid = gid;
	for (int i = 0; i < QPS; i++)
		bring_up(qps[i], numbers[i], IBV_QPS_RTS);
}

static void transfer(struct ibv_qp **qps, enum ibv_wr_opcode opcode, struct ibv_sge sge,
		     uint8_t *to, uint32_t rkey)
{
	struct ibv_send_wr wr = request(opcode, &sge, 0);

	wr.wr.rdma.remote_addr = (uintptr_t)to;
	wr.wr.rdma.rkey = rkey;
	for (int i = 0; i < QPS; i++)
		assert_ok(post(qps[i], wr));
}

static void expect_all_chunks(void)
{
	for (size_t i = 0; i < (size_t)peer_count; i++) {
		fill(b.buffer, CHUNK, (unsigned int)i);
		assert_memory_equal(a.buffer + i * CHUNK, b.buffer, CHUNK);
	}
	memset(a.buffer, 0, BUFFER_SIZE);
}

static void read_from_all(void)
{
	static struct ibv_qp *qps[MAX_PEERS][QPS];

	assert_ok(ibv_resize_cq(a.cq, MAX_PEERS * QPS));
	for (int i = 0; i < peer_count; i++)
		create_qps(&a, qps[i], shared->peers[i].home_qpns);
	meet(0);
	for (int i = 0; i < peer_count; i++)
		connect_qps(qps[i], shared->peers[i].qpns, shared->peers[i].gid);
	meet(1);
	for (size_t i = 0; i < (size_t)peer_count; i++)
		transfer(qps[i], IBV_WR_RDMA_READ, span(&a, i * CHUNK, CHUNK),
			 shared->peers[i].buffer, shared->peers[i].rkey);
	for (int i = 0; i < peer_count * QPS; i++)
		done(a.cq);
	expect_all_chunks();
	meet(2);
	meet(3);
	expect_all_chunks();
}

static void be_read_and_then_write(struct member *self)
{
	struct ibv_qp *qps[QPS];
	size_t index = (size_t)(self - shared->peers);

	fill(b.buffer, CHUNK, (unsigned int)index);
	create_qps(&b, qps, self->qpns);
	meet(0);
	connect_qps(qps, self->home_qpns, shared->home.gid);
	meet(1);
	meet(2);
	transfer(qps, IBV_WR_RDMA_WRITE, span(&b, 0, CHUNK), shared->home.buffer + index * CHUNK,
		 shared->home.rkey);
	for (int i = 0; i < QPS; i++)
		done(b.cq);
	meet(3);
}

TEST(no_qp_uses_up_its_retries_in_an_incast)
{
	run(read_from_all, be_read_and_then_write);
}
