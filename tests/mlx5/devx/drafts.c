/* The commands that make each kind of object, and what answers them. */
#include "drafts.h"

#include <fcntl.h>
#include <sys/mman.h>

uint8_t *memory;
size_t used;
struct mlx5dv_devx_umem *umem;
struct mlx5dv_devx_uar *uar;
uint32_t pdn;
uint32_t in[80] __attribute__((aligned(8))), out[1028] __attribute__((aligned(8)));

void set(size_t first, size_t width, uint64_t value)
{
	if (width == 64)
		_devx_set64(in, value, first);
	else
		_devx_set(in, (uint32_t)value, first, width);
}

uint32_t got(size_t first, size_t width)
{
	return _devx_get(out, first, width);
}

void begin(uint16_t opcode, uint32_t number)
{
	memset(in, 0, sizeof(in));
	set(0, 16, opcode);
	set(0x48, 24, number);
}

struct mlx5dv_devx_obj *try_create(void)
{
	return mlx5dv_devx_obj_create(rig.context, in, sizeof(in), out, sizeof(out));
}

struct mlx5dv_devx_obj *create(uint32_t *number)
{
	struct mlx5dv_devx_obj *object = try_create();

	assert_non_null(object);
	*number = got(0x48, 24);
	return object;
}

int modify(struct mlx5dv_devx_obj *object)
{
	return mlx5dv_devx_obj_modify(object, in, sizeof(in), out, sizeof(out));
}

void query(struct mlx5dv_devx_obj *object, uint16_t opcode, uint32_t number)
{
	begin(opcode, number);
	assert_ok(mlx5dv_devx_obj_query(object, in, 16, out, sizeof(out)));
}

void expect_status(bool failed, uint8_t status)
{
	assert_true(failed);
	assert_int_equal(errno, _devx_get(in, 0, 16) == UNKNOWN_OPCODE ? EOPNOTSUPP : EREMOTEIO);
	assert_int_equal(got(0, 8), status);
	assert_int_not_equal(got(0x20, 32), 0);
}

void open_devx(void)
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

void *give_page(size_t id_field, size_t offset_field)
{
	set(id_field, 32, umem->umem_id);
	set(offset_field, 64, used);
	used += 4096;
	return memory + used - 4096;
}

void draft_cq(struct mlx5dv_cq *cq)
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

void draft_qp(struct side *side, uint8_t service, uint32_t srq)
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

void make_qp(struct side *side, uint8_t service, uint32_t srq)
{
	draft_qp(side, service, srq);
	side->qp = create(&side->rings.qpn);
}

void draft_transition(uint16_t opcode, uint32_t qpn, uint32_t peer)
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

void connect_to(struct side *side, uint32_t peer)
{
	for (uint16_t opcode = 0x502; opcode <= 0x504; opcode++) {
		draft_transition(opcode, side->rings.qpn, peer);
		assert_ok(modify(side->qp));
	}
}

void make_pair(struct side *one, struct side *other, uint32_t srq)
{
	make_qp(one, RC, 0);
	make_qp(other, RC, srq);
	connect_to(one, other->rings.qpn);
	connect_to(other, one->rings.qpn);
}

struct mlx5_cqe64 run(struct side *side, struct draft draft)
{
	return expect_cqe(&side->rings, MLX5_CQE_REQ, send_entry(&side->rings, &draft));
}

void draft_rmp(void)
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

struct mlx5dv_devx_obj *make_rmp(uint32_t *number)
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

void draft_target(uint32_t cq, uint32_t rmp)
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

void draft_key(uint8_t mode, uint64_t start, uint64_t length)
{
	begin(0x200, 0);
	set(CONTEXT + 0x11, 5, 0x1f);
	set(CONTEXT + 0x16, 2, mode);
	set(CONTEXT + 0x38, 8, 0x42);
	set(CONTEXT + 0x68, 24, pdn);
	set(CONTEXT + 0x80, 64, start);
	set(CONTEXT + 0xc0, 64, length);
}

struct mlx5dv_devx_event_channel *subscribe(struct mlx5dv_devx_obj *object, uint16_t event)
{
	struct mlx5dv_devx_event_channel *channel =
		mlx5dv_devx_create_event_channel(rig.context, 0);

	assert_non_null(channel);
	assert_ok(mlx5dv_devx_subscribe_devx_event(channel, object, sizeof(event), &event,
						   1000 + event));
	assert_false(readable(channel->fd, 0));
	return channel;
}

void expect_devx_event(struct mlx5dv_devx_event_channel *channel, uint16_t event)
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
