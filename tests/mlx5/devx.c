/* Objects that DevX commands make. The fields' places are written out here, apart from urnic's own.
 */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "damage.h"
#include "kit.h"

#define MEMORY_SIZE (1 << 18)
#define LOG_SIZE 4 /* of each ring */
#define USER_INDEX 0x123456
#define DC_KEY 0x1122334455667788
#define UNKNOWN_OPCODE 0x930
#define QPC 0xc0
#define PATH (QPC + 0xc0)
#define CONTEXT 0x80 /* of a CQ, a DC target or a key */
#define WQ 0x280

enum {
	RC,
	UD = 2,
	DCI = 5
};
enum {
	BAD_OPCODE = 2,
	BAD_PARAMETER,
	BAD_RESOURCE = 5,
	BAD_QP_STATE = 0x10,
	BAD_LENGTH = 0x50
};

/* One block of user memory holds all rings and records. */
static uint8_t *memory;
static size_t used;
static struct mlx5dv_devx_umem *umem;
static struct mlx5dv_devx_uar *uar;
static uint32_t pdn;
static uint32_t in[80] __attribute__((aligned(8))), out[1028] __attribute__((aligned(8)));

struct side {
	struct mlx5dv_devx_obj *cq, *qp;
	struct rings rings;
};

static void set(size_t first, size_t width, uint64_t value)
{
	if (width == 64)
		_devx_set64(in, value, first);
	else
		_devx_set(in, (uint32_t)value, first, width);
}

static uint32_t got(size_t first, size_t width)
{
	return _devx_get(out, first, width);
}

static void begin(uint16_t opcode, uint32_t number)
{
	memset(in, 0, sizeof(in));
	set(0, 16, opcode);
	set(0x48, 24, number);
}

static struct mlx5dv_devx_obj *try_create(void)
{
	return mlx5dv_devx_obj_create(rig.context, in, sizeof(in), out, sizeof(out));
}

static struct mlx5dv_devx_obj *create(uint32_t *number)
{
	struct mlx5dv_devx_obj *object = try_create();

	assert_non_null(object);
	*number = got(0x48, 24);
	return object;
}

static int modify(struct mlx5dv_devx_obj *object)
{
	return mlx5dv_devx_obj_modify(object, in, sizeof(in), out, sizeof(out));
}

static void query(struct mlx5dv_devx_obj *object, uint16_t opcode, uint32_t number)
{
	begin(opcode, number);
	assert_ok(mlx5dv_devx_obj_query(object, in, 16, out, sizeof(out)));
}

static void expect_status(bool failed, uint8_t status)
{
	assert_true(failed);
	assert_int_equal(errno, _devx_get(in, 0, 16) == UNKNOWN_OPCODE ? EOPNOTSUPP : EREMOTEIO);
	assert_int_equal(got(0, 8), status);
	assert_int_not_equal(got(0x20, 32), 0);
}

static void open_devx(void)
{
	struct mlx5dv_pd pd;

	memory =
		mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	used = 0;
	umem = mlx5dv_devx_umem_reg(rig.context, memory, MEMORY_SIZE, 0);
	uar = mlx5dv_devx_alloc_uar(rig.context, MLX5DV_UAR_ALLOC_TYPE_NC);
	assert_true(umem && uar);
	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { .in = rig.pd, .out = &pd } },
				  MLX5DV_OBJ_PD));
	pdn = pd.pdn;
}

/* Names the next page of the memory, by the fields at these two places. */
static void *give_page(size_t id_field, size_t offset_field)
{
	set(id_field, 32, umem->umem_id);
	set(offset_field, 64, used);
	used += 4096;
	return memory + used - 4096;
}

static void draft_cq(struct mlx5dv_cq *cq)
{
	begin(0x400, 0);
	set(CONTEXT + 0x63, 5, LOG_SIZE);
	set(CONTEXT + 0x68, 24, uar->page_id);
	*cq = (struct mlx5dv_cq){ .cqe_cnt = 1 << LOG_SIZE,
				  .cqe_size = 64,
				  .cq_uar = uar->base_addr };
	cq->buf = memset(give_page(0x2c0, 0x280), 0xff, 4096);
	cq->dbrec = give_page(CONTEXT + 0x20, CONTEXT + 0x1c0);
}

/* With an `srq` of 0 it has a receive ring, unless it is a DCI. */
static void draft_qp(struct side *side, uint8_t service, uint32_t srq)
{
	struct mlx5dv_qp *qp = &side->rings.qp;
	bool own = !srq && service != DCI;

	if (!side->cq) {
		draft_cq(&side->rings.cq);
		side->cq = create(&side->rings.cq.cqn);
	}
	begin(0x500, 0);
	set(QPC + 0x8, 8, service);
	set(QPC + 0x28, 24, pdn);
	set(QPC + 0x49, 4, LOG_SIZE);
	set(QPC + 0x51, 4, LOG_SIZE);
	set(QPC + 0x68, 24, uar->page_id);
	set(QPC + 0x88, 24, USER_INDEX);
	set(QPC + 0x3e8, 24, side->rings.cq.cqn);
	set(QPC + 0x4e8, 24, side->rings.cq.cqn);
	set(QPC + 0x565, 3, own ? 0 : srq ? 1 : 3);
	set(QPC + 0x568, 24, srq);
	qp->rq.buf = give_page(0x840, 0x800);
	qp->sq.buf = (char *)qp->rq.buf + (own ? 16 << LOG_SIZE : 0);
	qp->sq.wqe_cnt = qp->rq.wqe_cnt = 1 << LOG_SIZE;
	qp->rq.stride = 16;
	qp->dbrec = give_page(QPC + 0x720, QPC + 0x500);
	qp->bf.reg = uar->reg_addr;
}

static void make_qp(struct side *side, uint8_t service, uint32_t srq)
{
	draft_qp(side, service, srq);
	side->qp = create(&side->rings.qpn);
}

/* Each transition takes only its own fields of these. */
static void draft_transition(uint16_t opcode, uint32_t qpn, uint32_t peer)
{
	begin(opcode, qpn);
	set(QPC + 0x40, 3, IBV_MTU_1024);
	set(QPC + 0xa8, 24, peer);
	set(QPC + 0x388, 3, 2);
	set(QPC + 0x38d, 6, 077);
	set(QPC + 0x3c8, 24, 77);
	set(QPC + 0x488, 3, 2);
	set(QPC + 0x490, 3, 7);
	set(QPC + 0x4a3, 5, 1);
	set(QPC + 0x4a8, 24, 77);
	set(QPC + 0x540, 32, QKEY);
	set(PATH + 0x30, 16, rig.port.lid);
	set(PATH + 0x40, 5, 16);
	set(PATH + 0x58, 8, 1);
	set(PATH + 0x128, 8, 1);
	memcpy((char *)in + (PATH + 0x80) / 8, &rig.attr.ah_attr.grh.dgid, 16);
}

static void connect_to(struct side *side, uint32_t peer)
{
	for (uint16_t opcode = 0x502; opcode <= 0x504; opcode++) {
		draft_transition(opcode, side->rings.qpn, peer);
		assert_ok(modify(side->qp));
	}
}

static void make_pair(struct side *one, struct side *other, uint32_t srq)
{
	make_qp(one, RC, 0);
	make_qp(other, RC, srq);
	connect_to(one, other->rings.qpn);
	connect_to(other, one->rings.qpn);
}

static struct mlx5_cqe64 run(struct side *side, struct draft draft)
{
	return expect_cqe(&side->rings, MLX5_CQE_REQ, send_entry(&side->rings, &draft));
}

/* A cyclic one. Its entries and its record are the last two pages that were given. */
static void draft_rmp(void)
{
	begin(0x90c, 0);
	set(0x108, 4, 1);
	set(WQ, 4, 1);
	set(WQ + 0x48, 24, pdn);
	set(WQ + 0x10c, 4, 5);
	set(WQ + 0x11b, 5, LOG_SIZE);
	give_page(WQ + 0x160, WQ + 0x180);
	give_page(WQ + 0x140, WQ + 0x80);
}

/* With every entry posted: entry N takes 100 bytes at N hundred. */
static struct mlx5dv_devx_obj *make_rmp(uint32_t *number)
{
	struct mlx5_wqe_data_seg *segments = (void *)(memory + used);
	uint32_t *record = (void *)(memory + used + 4096);

	draft_rmp();

	struct mlx5dv_devx_obj *rmp = create(number);

	for (size_t i = 0; i < 1 << LOG_SIZE; i++)
		mlx5dv_set_data_seg(&segments[2 * i + 1], 100, b.mr->lkey,
				    (uintptr_t)b.buffer + 100 * i);
	__atomic_store_n(record, htobe32(1 << LOG_SIZE), __ATOMIC_RELEASE);
	return rmp;
}

static struct mlx5dv_devx_event_channel *subscribe(struct mlx5dv_devx_obj *object, uint16_t event)
{
	struct mlx5dv_devx_event_channel *channel =
		mlx5dv_devx_create_event_channel(rig.context, 0);

	assert_non_null(channel);
	assert_ok(mlx5dv_devx_subscribe_devx_event(channel, object, sizeof(event), &event,
						   1000 + event));
	assert_false(readable(channel->fd, 0));
	return channel;
}

/* The event's entry is left in `out`. It is the last, and the channel is destroyed. */
static void expect_devx_event(struct mlx5dv_devx_event_channel *channel, uint16_t event)
{
	uint64_t bytes[9];

	assert_true(readable(channel->fd, 60000));
	assert_int_equal(mlx5dv_devx_get_event(channel, (void *)bytes, sizeof(bytes)),
			 sizeof(bytes));
	assert_int_equal(bytes[0], 1000 + event);
	memcpy(out, bytes + 1, 64);
	assert_int_equal(got(8, 8), event);
	fcntl(channel->fd, F_SETFL, O_NONBLOCK);
	assert_true(mlx5dv_devx_get_event(channel, (void *)bytes, sizeof(bytes)) < 0 &&
		    errno == EAGAIN);
	mlx5dv_devx_destroy_event_channel(channel);
}

static void query_capabilities(uint16_t page)
{
	begin(0x100, 0);
	set(0x30, 16, page << 1 | 1);
	assert_ok(mlx5dv_devx_general_cmd(rig.context, in, 16, out, sizeof(out)));
}

TEST(the_capabilities_name_what_works_and_nothing_else)
{
	query_capabilities(0);
	assert_int_equal(got(0x80 + 0x1c3, 5), 30);		    /* log_max_msg */
	assert_true(got(0x80 + 0x21a, 1) && got(0x80 + 0x21e, 1));  /* dct, atomic */
	assert_false(got(0x80 + 0x5bf, 1) || got(0x80 + 0x5f0, 1)); /* compression, tags */
	assert_false(got(0x80 + 0x1a6, 1) || got(0x80 + 0x227, 1)); /* steering, paging */
	query_capabilities(3);
	assert_int_equal(got(0x80 + 0xb0, 16), 4 | 8); /* atomic_size_qp */
	query_capabilities(0x20);
	assert_true(all_zero((uint8_t *)out, sizeof(out)));
}

TEST(a_roce_address_is_its_gid)
{
	begin(0x760, 0);

	int err = mlx5dv_devx_general_cmd(rig.context, in, 16, out, sizeof(out));

	if (rig.port.link_layer == IBV_LINK_LAYER_INFINIBAND) {
		expect_status(err, BAD_PARAMETER);
		return;
	}
	assert_ok(err);
	assert_memory_equal(out + 4, &rig.attr.ah_attr.grh.dgid, 16);
}

TEST(two_qps_exchange_messages_and_end_in_order)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	make_pair(&one, &other, 0);
	for (uint16_t i = 0; i < 3 << LOG_SIZE; i++) {
		put_receive(&other.rings, span(&b, i * 3000UL, 3000));
		assert_int_equal(be32toh(run(&one, simple_entry(&one.rings, MLX5_OPCODE_SEND,
								i * 3000UL, 3000))
						 .srqn_uidx),
				 USER_INDEX);
		assert_int_equal(be32toh(expect_cqe(&other.rings, MLX5_CQE_RESP_SEND, i).srqn_uidx),
				 USER_INDEX);
	}
	assert_memory_equal(b.buffer, a.buffer, 9000 << LOG_SIZE);
	query(one.qp, 0x50b, one.rings.qpn);
	assert_int_equal(got(QPC, 4), 3);
	assert_int_equal(got(QPC + 0xa8, 24), other.rings.qpn);
	assert_int_equal(got(QPC + 0x5a0, 16), 3 << LOG_SIZE);
	query(one.cq, 0x402, one.rings.cq.cqn);
	assert_int_equal(got(CONTEXT + 0x168, 24), 3 << LOG_SIZE);
	assert_int_equal(mlx5dv_devx_obj_destroy(one.cq), EBUSY);
	assert_ok(mlx5dv_devx_obj_destroy(one.qp) || mlx5dv_devx_obj_destroy(other.qp));
	assert_int_equal(mlx5dv_devx_umem_dereg(umem), EBUSY);
	assert_ok(mlx5dv_devx_obj_destroy(one.cq) || mlx5dv_devx_obj_destroy(other.cq));
	assert_ok(mlx5dv_devx_umem_dereg(umem));
	mlx5dv_devx_free_uar(uar);
}

TEST(a_qp_may_use_a_cq_of_the_verbs_and_commands_may_connect_a_qp_of_theirs)
{
	struct side side = { .cq = (void *)a.cq };

	open_devx();
	assert_ok(
		mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { .in = a.cq, .out = &side.rings.cq } },
				MLX5DV_OBJ_CQ));
	make_qp(&side, RC, 0);
	create_qp(&b);
	connect_to(&side, b.qp->qp_num);
	for (uint16_t opcode = 0x502; opcode <= 0x503; opcode++) {
		draft_transition(opcode, b.qp->qp_num, side.rings.qpn);
		assert_ok(mlx5dv_devx_qp_modify(b.qp, in, sizeof(in), out, sizeof(out)));
	}
	begin(0x50b, b.qp->qp_num);
	assert_ok(mlx5dv_devx_qp_query(b.qp, in, 16, out, sizeof(out)));
	assert_true(got(QPC, 4) == 2 && got(QPC + 0x28, 24) == pdn);
	run(&side, simple_entry(&side.rings, MLX5_OPCODE_RDMA_WRITE, 0, 100));
	assert_memory_equal(b.buffer, a.buffer, 100);
}

TEST(an_option_takes_one_right_away)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	make_pair(&one, &other, 0);
	begin(0x505, other.rings.qpn);
	set(0x80, 32, 1 << 1);
	assert_ok(modify(other.qp));
	run(&one, simple_entry(&one.rings, MLX5_OPCODE_RDMA_WRITE, 0, 8));

	struct draft read = simple_entry(&one.rings, MLX5_OPCODE_RDMA_READ, 0, 8);

	expect_cqe(&one.rings, MLX5_CQE_REQ_ERR, send_entry(&one.rings, &read));
}

TEST(a_ud_qp_sends_to_itself)
{
	struct side side = { .cq = NULL };

	open_devx();
	make_qp(&side, UD, 0);
	connect_to(&side, 0);
	put_receive(&side.rings, span(&b, 0, 100));

	struct draft draft = begin_entry(&side.rings, MLX5_OPCODE_SEND, 0);

	add_vector(&draft, make_ah(), side.rings.qpn, (uint64_t)QKEY << 32);
	add_inline(&draft, a.buffer, 60);
	send_entry(&side.rings, &draft);
	expect_cqe(&side.rings, MLX5_CQE_RESP_SEND, 0);
	assert_memory_equal(b.buffer + GRH, a.buffer, 60);
}

TEST(a_collapsed_cq_has_only_its_newest_completion)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	draft_cq(&one.rings.cq);
	set(CONTEXT + 0xb, 1, 1);
	one.cq = create(&one.rings.cq.cqn);
	make_pair(&one, &other, 0);

	struct mlx5_cqe64 *first = one.rings.cq.buf;

	for (int i = 0; i < 3 << LOG_SIZE; i++) {
		struct draft nop = begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL);
		uint16_t counter = send_entry(&one.rings, &nop);
		double deadline = seconds() + 60;

		while (be16toh(__atomic_load_n(&first->wqe_counter, __ATOMIC_ACQUIRE)) != counter) {
			assert_true(seconds() < deadline);
			usleep(10);
		}
	}
	assert_int_equal(mlx5dv_get_cqe_opcode(first + 1), MLX5_CQE_INVALID);
}

TEST(an_armed_cq_tells_its_subscribers)
{
	struct side one = { .cq = NULL }, other = one;
	int fd = eventfd(0, 0);
	uint64_t count;

	open_devx();
	make_pair(&one, &other, 0);

	struct mlx5dv_devx_event_channel *channel = subscribe(one.cq, 0);

	assert_ok(mlx5dv_devx_subscribe_devx_event_fd(channel, fd, one.cq, 0));
	assert_int_equal(mlx5dv_devx_subscribe_devx_event_fd(channel, STDERR_FILENO, one.cq, 0),
			 EINVAL);
	assert_int_equal(mlx5dv_devx_subscribe_devx_event_fd(channel, fd, one.cq, 0x13), EINVAL);
	arm_cq(&one.rings, false);
	run(&one, begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL));
	assert_true(readable(fd, 60000) && read(fd, &count, sizeof(count)) == sizeof(count) &&
		    count == 1);
	expect_devx_event(channel, 0);
	assert_int_equal(got(0x1c8, 24), one.rings.cq.cqn);
	close(fd);
}

TEST(an_overrun_fails_the_cq)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	make_pair(&one, &other, 0);

	struct mlx5dv_devx_event_channel *channel = subscribe(one.cq, 4);

	for (int i = 0; i < 1 << LOG_SIZE; i++)
		run(&one, begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL));
	one.rings.cq.dbrec[0] = 0;

	struct draft nop = begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL);

	send_entry(&one.rings, &nop);
	expect_devx_event(channel, 4);
	assert_int_equal(got(0x108, 24), one.rings.cq.cqn);
	query(one.cq, 0x402, one.rings.cq.cqn);
	assert_int_equal(got(CONTEXT, 4), 9);
}

TEST(an_rmp_serves_a_qp_and_both_raise_their_events)
{
	struct side one = { .cq = NULL }, other = one;
	uint32_t number;

	open_devx();

	struct mlx5dv_devx_obj *rmp = make_rmp(&number);

	make_pair(&one, &other, number);

	struct mlx5dv_devx_event_channel *low = subscribe(rmp, 0x14),
					 *last = subscribe(other.qp, 0x13);

	begin(0x90d, number);
	set(0xbf, 1, 1);
	set(0x108, 4, 1);
	set(WQ + 0x30, 16, 2);
	assert_ok(modify(rmp));
	query(rmp, 0x90f, number);
	assert_int_equal(got(WQ + 0x30, 16), 2);
	for (uint16_t i = 0; i < 1 << LOG_SIZE; i++) {
		run(&one, simple_entry(&one.rings, MLX5_OPCODE_SEND, i * 100UL, 100));
		expect_cqe(&other.rings, MLX5_CQE_RESP_SEND, i);
	}
	assert_memory_equal(b.buffer, a.buffer, 100 << LOG_SIZE);
	expect_devx_event(low, 0x14);
	begin(0x507, other.rings.qpn);
	assert_ok(modify(other.qp));
	expect_devx_event(last, 0x13);
	assert_int_equal(got(0x1c8, 24), other.rings.qpn);
}

static void draft_target(uint32_t cq, uint32_t rmp)
{
	begin(0x710, 0);
	set(CONTEXT + 0x28, 24, 99);
	set(CONTEXT + 0x48, 24, cq);
	set(CONTEXT + 0xa8, 24, rmp);
	set(CONTEXT + 0xc8, 24, pdn);
	set(CONTEXT + 0x100, 64, DC_KEY);
	set(CONTEXT + 0x145, 3, IBV_MTU_1024);
	set(CONTEXT + 0x148, 8, 1);
}

TEST(a_dc_target_takes_messages_until_it_is_drained)
{
	struct side initiator = { .cq = NULL }, target = initiator;
	uint32_t rmp;

	open_devx();
	make_rmp(&rmp);
	draft_cq(&target.rings.cq);
	target.cq = create(&target.rings.cq.cqn);
	draft_target(target.rings.cq.cqn, rmp);
	target.qp = create(&target.rings.qpn);
	make_qp(&initiator, DCI, 0);
	connect_to(&initiator, 0);

	struct draft draft = begin_entry(&initiator.rings, MLX5_OPCODE_SEND, SIGNAL);

	add_vector(&draft, make_ah(), target.rings.qpn, DC_KEY);
	add_inline(&draft, a.buffer, 100);
	run(&initiator, draft);
	assert_int_equal(be32toh(expect_cqe(&target.rings, MLX5_CQE_RESP_SEND, 0).srqn_uidx), 99);
	assert_memory_equal(b.buffer, a.buffer, 100);

	struct mlx5dv_devx_event_channel *channel = subscribe(target.qp, 0x1c);

	begin(0x712, target.rings.qpn);
	assert_ok(modify(target.qp));
	expect_devx_event(channel, 0x1c);
	query(target.qp, 0x713, target.rings.qpn);
	assert_int_equal(got(CONTEXT + 0x4, 4), 2);
}

static void draft_key(uint8_t mode, uint64_t start, uint64_t length)
{
	begin(0x200, 0);
	set(CONTEXT + 0x11, 5, 0x1f);
	set(CONTEXT + 0x16, 2, mode);
	set(CONTEXT + 0x38, 8, 0x42);
	set(CONTEXT + 0x68, 24, pdn);
	set(CONTEXT + 0x80, 64, start);
	set(CONTEXT + 0xc0, 64, length);
}

static void write_by_key(struct side *side, uint32_t index, uint64_t address, uint32_t length)
{
	struct draft draft = simple_entry(&side->rings, MLX5_OPCODE_RDMA_WRITE, 0, length);

	*(struct mlx5_wqe_raddr_seg *)(control_of(&draft) + 1) =
		(struct mlx5_wqe_raddr_seg){ .raddr = htobe64(address),
					     .rkey = htobe32(index << 8 | 0x42) };
	run(side, draft);
}

TEST(a_key_covers_user_memory_or_pieces_of_other_keys)
{
	struct side one = { .cq = NULL }, other = one;
	uint32_t index;

	open_devx();
	make_pair(&one, &other, 0);
	draft_key(1, 0x7000, 4096);

	uint8_t *page = give_page(0x320, 0x340);
	struct mlx5dv_devx_obj *key = create(&index);

	write_by_key(&one, index, 0x7010, 4000);
	assert_memory_equal(page + 0x10, a.buffer, 4000);
	query(key, 0x201, index);
	assert_true(!got(CONTEXT + 0x1, 1) && got(CONTEXT + 0xe0, 32) == 4096);
	assert_ok(mlx5dv_devx_obj_destroy(key));

	/* The second time, both pieces have the size that the context names. */
	for (uint8_t mode = 2; mode <= 3; mode++) {
		uint8_t *to = b.buffer + mode * 4096UL;
		uint32_t size = mode == 2 ? 300 : 512;

		draft_key(mode, 8, 600);
		set(CONTEXT + 0x1db, 5, 9);
		set(0x300, 32, 2);
		for (size_t i = 0; i < 2; i++)
			mlx5dv_set_data_seg((void *)&in[68 + 4 * i], 300, b.mr->lkey,
					    (uintptr_t)to + 1000 - 1000 * i);
		create(&index);
		write_by_key(&one, index, 8, 600);
		assert_memory_equal(to + 1000, a.buffer, size);
		assert_memory_equal(to, a.buffer + size, 600 - size);
	}
}

TEST(a_query_may_be_answered_later)
{
	struct side side = { .cq = NULL };
	struct mlx5dv_devx_cmd_comp *answers = mlx5dv_devx_create_cmd_comp(rig.context);
	uint64_t answer[35];

	open_devx();
	make_qp(&side, RC, 0);
	begin(0x50b, side.rings.qpn);
	assert_ok(mlx5dv_devx_obj_query_async(side.qp, in, 16, 272, 77, answers));
	assert_true(readable(answers->fd, 60000));
	assert_int_equal(mlx5dv_devx_get_async_cmd_comp(answers, (void *)answer, 100), ENOSPC);
	assert_ok(mlx5dv_devx_get_async_cmd_comp(answers, (void *)answer, sizeof(answer)));
	assert_int_equal(answer[0], 77);
	assert_int_equal(_devx_get(answer + 1, QPC + 0x88, 24), USER_INDEX);
	assert_false(readable(answers->fd, 0));
	mlx5dv_devx_destroy_cmd_comp(answers);
}

TEST(a_bad_command_gets_a_status_and_a_syndrome)
{
	static const struct {
		size_t first, width;
		uint64_t value;
		uint8_t status;
	} faults[] = {
		{ 0, 16, UNKNOWN_OPCODE, BAD_OPCODE },		/* a flow table */
		{ 0, 16, 0x100, BAD_OPCODE },			/* makes no object */
		{ QPC + 0x8, 8, 3, BAD_PARAMETER },		/* XRC */
		{ QPC + 0x80, 2, 2, BAD_PARAMETER },		/* no doorbell record */
		{ QPC + 0x28, 24, 0xfffffe, BAD_RESOURCE },	/* pd */
		{ QPC + 0x3e8, 24, 0xffffff, BAD_RESOURCE },	/* cqn_snd */
		{ QPC + 0x68, 24, 0, BAD_RESOURCE },		/* uar_page */
		{ 0x840, 32, 0, BAD_RESOURCE },			/* wq_umem_id */
		{ QPC + 0x51, 4, 15, BAD_PARAMETER },		/* more than the memory */
		{ 0x800, 64, UINT64_MAX - 100, BAD_PARAMETER }, /* an offset that wraps */
		{ QPC + 0x500, 64, MEMORY_SIZE - 4, BAD_PARAMETER },
		{ QPC + 0x500, 64, 1, BAD_PARAMETER },
	};
	struct side side = { .cq = NULL };

	open_devx();
	for (size_t i = 0; i < COUNT(faults); i++) {
		draft_qp(&side, RC, 0);
		set(faults[i].first, faults[i].width, faults[i].value);
		expect_status(!try_create(), faults[i].status);
	}
	make_qp(&side, RC, 0);
	expect_status(!mlx5dv_devx_obj_create(rig.context, in, 100, out, 16), BAD_LENGTH);
	assert_fails(mlx5dv_devx_obj_create(rig.context, in, sizeof(in), out, 4), EINVAL);
	draft_transition(0x503, side.rings.qpn, 1);
	expect_status(modify(side.qp), BAD_QP_STATE);
	draft_transition(0x502, side.rings.qpn + 1, 1);
	expect_status(modify(side.qp), BAD_RESOURCE);
	draft_transition(0x502, side.rings.cq.cqn, 1);
	expect_status(modify(side.cq), BAD_RESOURCE);
	assert_fails(mlx5dv_devx_umem_reg(rig.context, (void *)4096, 4096, 0), EFAULT);
}

/* As a card's pinned pages do, the rings outlive their mapping. */
TEST(new_memory_in_the_place_of_a_ring_is_left_alone)
{
	struct side side = { .cq = NULL };

	open_devx();
	make_qp(&side, RC, 0);
	create_qp(&a);
	connect_to(&side, a.qp->qp_num);
	bring_up(a.qp, side.rings.qpn, IBV_QPS_RTS);
	put_receive(&side.rings, span(&b, 0, 8));
	assert_ok(munmap(memory, MEMORY_SIZE));
	/* Another thread may have taken the addresses, which proves as much. */
	bool mapped = mmap(memory, MEMORY_SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == memory;

	post_op(IBV_WR_SEND, 0, 8);
	done(a.cq);
	assert_ok(mlx5dv_devx_obj_destroy(side.qp));
	assert_memory_equal(b.buffer, a.buffer, 8);
	assert_true(!mapped || all_zero(memory, MEMORY_SIZE));
}

static void draft_spare(struct side *side, uint32_t rmp)
{
	struct mlx5dv_cq cq;

	switch (pick(5)) {
	case 0:
		draft_cq(&cq);
		break;
	case 1:
		draft_rmp();
		break;
	case 2:
		draft_target(side->rings.cq.cqn, rmp);
		break;
	case 3:
		draft_key((uint8_t)(1 + pick(3)), 0, 600);
		give_page(0x320, 0x340);
		set(0x300, 32, 2);
		for (size_t i = 0; i < 2; i++)
			mlx5dv_set_data_seg((void *)&in[68 + 4 * i], 300, b.mr->lkey,
					    (uintptr_t)b.buffer);
		break;
	default:
		draft_qp(side, (uint8_t[]){ RC, UD, DCI }[pick(3)], pick(2) ? rmp : 0);
	}
}

/* Most of a command is reserved, so it takes several blows. Returns its length. */
static size_t damage_command(void)
{
	for (uint32_t left = pick(8); left; left--)
		damage((uint8_t *)in, sizeof(in));
	return pick(16) ? sizeof(in) : 16 + pick(sizeof(in) - 16);
}

/* Counts the successes. */
static uint32_t judge(bool failed)
{
	assert_int_equal(failed, got(0, 8) != 0);
	assert_true(!failed || errno == EREMOTEIO || errno == EOPNOTSUPP);
	return !failed;
}

/* Through the transitions, each tried twice, and the queries of every kind of object. */
static void pester(struct mlx5dv_devx_obj *object, uint32_t number)
{
	static const uint16_t changes[] = { 0x502, 0x503, 0x504, 0x505, 0x506,
					    0x50e, 0x712, 0x90d, 0x507, 0x50a };
	static const uint16_t queries[] = { 0x201, 0x402, 0x50b, 0x713, 0x90f };

	for (size_t i = 0; i < 2 * COUNT(changes); i++) {
		draft_transition(changes[i / 2], number, number);
		judge(mlx5dv_devx_obj_modify(object, in, damage_command(), out, sizeof(out)));
		begin(queries[pick(COUNT(queries))], number);
		judge(mlx5dv_devx_obj_query(object, in, damage_command(), out, 16 + pick(300)));
	}
}

/* TEST_SEED and TEST_ROUNDS choose other commands and more. */
TEST(a_damaged_command_works_or_gets_a_status_and_leaves_nothing_behind)
{
	uint32_t rounds = begin_random(300), made = 0, rmp;
	struct side side = { .cq = NULL };

	/* Damaged addresses must lead nowhere. */
	if (on_udp())
		return;
	open_devx();

	struct mlx5dv_devx_obj *shared = make_rmp(&rmp);

	make_qp(&side, RC, 0);
	for (size_t spare = used; rounds--; used = spare) {
		begin(pick(2) ? 0x100 : 0x760, 0);
		set(0x30, 16, pick(80));
		damage((uint8_t *)in, 16);
		judge(mlx5dv_devx_general_cmd(rig.context, in, 16, out,
					      16 + pick(sizeof(out) - 16)));
		draft_spare(&side, rmp);

		struct mlx5dv_devx_obj *object =
			mlx5dv_devx_obj_create(rig.context, in, damage_command(), out, sizeof(out));

		made += judge(!object);
		if (object) {
			pester(object, got(0x48, 24));
			assert_ok(mlx5dv_devx_obj_destroy(object));
		}
	}
	assert_true(made > 30);
	assert_ok(mlx5dv_devx_obj_destroy(side.qp) ?: mlx5dv_devx_obj_destroy(side.cq) ?: mlx5dv_devx_obj_destroy(shared));
	assert_ok(mlx5dv_devx_umem_dereg(umem));
}
