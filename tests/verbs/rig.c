#include "rig.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

struct rig rig;
struct end a, b;

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void fill(uint8_t *bytes, size_t size, unsigned int seed)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = (uint8_t)((seed = seed * 1103515245 + 12345) >> 16) | 1;
}

bool all_zero(const uint8_t *bytes, size_t size)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, size - 1);
}

static void open_end(struct end *end)
{
	end->qp = NULL;
	end->buffer =
		mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	end->mr = ibv_reg_mr(rig.pd, end->buffer, BUFFER_SIZE, ALL_RIGHTS | IBV_ACCESS_MW_BIND);
	end->cq = ibv_create_cq(rig.context, 1000, end, rig.channel, 0);
	assert_true(end->mr && end->cq);
}

void rig_open(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	uint8_t gid = (uint8_t)strtol(getenv("TEST_GID") ?: "0", NULL, 10);

	assert_true(list && list[0]);
	rig.context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	assert_non_null(rig.context);
	assert_ok(ibv_query_device(rig.context, &rig.device));
	rig.pd = ibv_alloc_pd(rig.context);
	rig.channel = ibv_create_comp_channel(rig.context);
	rig.init = (struct ibv_qp_init_attr_ex){ .cap = { DEPTH, DEPTH, 4, 4, 256 },
						 .qp_type = IBV_QPT_RC,
						 .comp_mask = IBV_QP_INIT_ATTR_PD,
						 .pd = rig.pd };
	rig.attr = (struct ibv_qp_attr){
		.path_mtu = IBV_MTU_1024,
		.qkey = QKEY,
		.rq_psn = 77,
		.sq_psn = 77,
		.qp_access_flags = REMOTE_RIGHTS,
		.ah_attr = { .grh = { .sgid_index = gid, .hop_limit = 1 },
			     .is_global = 1,
			     .port_num = 1 },
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 1,
		.port_num = 1,
		.timeout = 16,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	assert_ok(ibv_query_gid(rig.context, 1, gid, &rig.attr.ah_attr.grh.dgid));
	assert_ok(ibv_query_port(rig.context, 1, &rig.port));
	rig.attr.ah_attr.dlid = rig.port.lid;
	open_end(&a);
	open_end(&b);
	fill(a.buffer, BUFFER_SIZE, 1);
}

int before_each(void **state)
{
	(void)state;
	rig_open();
	return 0;
}

/* Closing the context destroys whatever the test has left. */
int after_each(void **state)
{
	(void)state;
	assert_ok(ibv_close_device(rig.context));
	if (!getenv("TEST_GID"))
		assert_ok(ibv_destroy_comp_channel(rig.channel));
	munmap(a.buffer, BUFFER_SIZE);
	munmap(b.buffer, BUFFER_SIZE);
	return 0;
}

void create_qp(struct end *end)
{
	struct ibv_qp_init_attr_ex init = rig.init;

	init.send_cq = init.recv_cq = end->cq;
	end->qp = ibv_create_qp_ex(rig.context, &init);
	assert_non_null(end->qp);
}

int mask_for(enum ibv_qp_type type, enum ibv_qp_state state)
{
	int mask = IBV_QP_STATE;

	if (type == IBV_QPT_RAW_PACKET)
		return mask | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0);
	/* Linux passes over what an XRC QP's half of the connection has no use for. */
	if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV)
		type = IBV_QPT_RC;
	if (state == IBV_QPS_INIT)
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR && type != IBV_QPT_UD)
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (state == IBV_QPS_RTR && type == IBV_QPT_RC)
		mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (state == IBV_QPS_RTS)
		mask |= IBV_QP_SQ_PSN;
	if (state == IBV_QPS_RTS && type == IBV_QPT_RC)
		mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC;
	return mask;
}

int move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	rig.attr.qp_state = state;
	return ibv_modify_qp(qp, &rig.attr, mask_for(qp->qp_type, state));
}

void bring_up(struct ibv_qp *qp, uint32_t peer, enum ibv_qp_state state)
{
	rig.attr.dest_qp_num = peer;
	for (enum ibv_qp_state step = IBV_QPS_RESET; step <= state; step++)
		assert_ok(move_to(qp, step));
}

void reconnect(void)
{
	assert_ok(move_to(b.qp, IBV_QPS_RESET));
	bring_up(a.qp, b.qp->qp_num, IBV_QPS_RTS);
	bring_up(b.qp, a.qp->qp_num, IBV_QPS_RTS);
}

void open_pair(void)
{
	create_qp(&a);
	create_qp(&b);
	reconnect();
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

struct ibv_ah *make_ah(void)
{
	struct ibv_ah *ah = ibv_create_ah(rig.pd, &rig.attr.ah_attr);

	assert_non_null(ah);
	return ah;
}

struct ibv_qp_ex *open_extended(uint64_t ops)
{
	rig.init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	rig.init.send_ops_flags = ops;
	open_pair();

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

void with_data(struct ibv_qp_ex *qp, size_t offset, uint32_t length)
{
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buffer + offset, length);
}

struct ibv_sge span(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->buffer + offset, length, end->mr->lkey };
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sge, size_t remote_offset)
{
	struct ibv_send_wr wr = { .wr_id = 1,
				  .sg_list = sge,
				  .num_sge = !!sge,
				  .opcode = opcode,
				  .send_flags = IBV_SEND_SIGNALED };

	wr.wr.rdma.remote_addr = (uintptr_t)b.buffer + remote_offset;
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic.rkey = b.mr->rkey;
	else
		wr.wr.rdma.rkey = b.mr->rkey;
	return wr;
}

int post(struct ibv_qp *qp, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(qp, &wr, &bad);
}

void post_op(enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	struct ibv_sge sge = span(&a, offset, length);

	assert_ok(post(a.qp, request(opcode, &sge, offset)));
}

int post_recv(struct ibv_qp *qp, uint64_t wr_id, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 };

	return qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}

static bool poll_for(struct ibv_cq *cq, struct ibv_wc *wc, double duration)
{
	double deadline = seconds() + duration;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, wc)) && seconds() < deadline)
		;
	assert_in_range(count, 0, 1);
	return count;
}

struct ibv_wc next_wc(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	assert_true(poll_for(cq, &wc, getenv("TEST_GID") ? 3 : 60));
	return wc;
}

bool stays_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	return !poll_for(cq, &wc, 0.03);
}

bool readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, milliseconds) == 1;
}

void expect_event(enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event;

	assert_true(readable(rig.context->async_fd, getenv("TEST_GID") ? 1000 : 10000));
	assert_ok(ibv_get_async_event(rig.context, &event));
	ibv_ack_async_event(&event);
	assert_string_equal(ibv_event_type_str(event.event_type), ibv_event_type_str(type));
	assert_ptr_equal(event.element.qp, object);
}

unsigned long read_counter(const char *name)
{
	char text[400];

	snprintf(text, sizeof(text), "%s/ports/1/%s", rig.context->device->ibdev_path, name);
	FILE *file = fopen(text, "r");
	assert_true(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strtoul(text, NULL, 10);
}

bool on_udp(void)
{
	return getenv("URNIC_NETDEV");
}

/* By the instruction itself, since urnic hears of all that goes through libc. */
void make_hole(void *pages, size_t size)
{
#if defined(__x86_64__)
	long result = SYS_mprotect;

	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"(pages), "S"(size), "d"((long)PROT_NONE)
			 : "rcx", "r11", "memory");
#else
	register long result __asm__("x0") = (long)pages, length __asm__("x1") = (long)size;
	register long rights __asm__("x2") = PROT_NONE, number __asm__("x8") = SYS_mprotect;

	__asm__ volatile("svc 0" : "+r"(result) : "r"(length), "r"(rights), "r"(number) : "memory");
#endif
	assert_ok(result);
}
