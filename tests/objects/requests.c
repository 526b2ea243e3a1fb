/* What only a ConnectX's front end asks of the engine: DC, narrow atomics, and local requests. */
#include "base/sys.h"
#include "check.h"
#include "objects/ah.h"
#include "objects/mr.h"
#include "objects/opening.h"
#include "objects/qp.h"

#define ACCESS_KEY 0x1122334455667788
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS)
#define CROWD (2 * DC_RESPONDERS + 10)
#define PATIENCE (30 * SECOND)

static const struct front_end front = { .kinds = { [OBJECT_CQ] = { .verb = "make_cq" },
						   [OBJECT_PD] = { .verb = "make_pd" },
						   [OBJECT_MR] = { .verb = "make_region" },
						   [OBJECT_SRQ] = { .verb = "make_srq" },
						   [OBJECT_QP] = { .verb = "make_qp" } } };
static struct builder builder = { .front = &front };
static struct pd *pd;
static struct cq_object *cq;
static struct mr *mr;
static struct qp_object *target;
static struct route route;
static union {
	uint8_t bytes[3 * 4096];
	uint32_t halves[4];
	uint64_t words[2 + CROWD];
} memory;
static uint8_t statuses[4 * CROWD];
static uint32_t taken_count, seen_count;

/* All QPs are of one lane, whose lock is held. */
static enum cq_outcome take(struct completion_sink *sink, const struct cqe *cqe,
			    struct wakeups *wakeups)
{
	(void)sink, (void)wakeups;
	statuses[taken_count] = (uint8_t)cqe->wc.status;
	store_release(&taken_count, taken_count + 1);
	return CQ_PUSHED;
}

static uint32_t withdraw(struct completion_sink *sink, const struct work_queue *queue)
{
	(void)sink, (void)queue;
	return 0;
}

static enum ibv_wc_status next_status(void)
{
	for (nanos began = sys_now(); load_acquire(&taken_count) == seen_count;
	     sys_sleep(50 * MICROSECOND))
		assert_true(sys_now() - began < PATIENCE);
	return statuses[seen_count++];
}

static void move_to(struct qp_object *qp, enum ibv_qp_state state, unsigned int mask)
{
	struct ibv_qp_attr attr = { .qp_state = state,
				    .path_mtu = IBV_MTU_1024,
				    .qp_access_flags = REMOTE_RIGHTS,
				    .port_num = 1,
				    .max_rd_atomic = 4,
				    .timeout = 18,
				    .retry_cnt = 7 };

	assert_ok(qp_object_modify(qp, &attr, IBV_QP_STATE | mask, &state));
}

static void start_target(void)
{
	move_to(target, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move_to(target, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
}

static struct qp_object *new_initiator(void)
{
	struct qp_object *qp = qp_object_create(
		builder, &(struct qp_plan){ .kind = QP_DC_INITIATOR,
					    .pd = pd,
					    .send_cq = cq,
					    .cap = { .max_send_wr = 16, .max_send_sge = 4 } });

	assert_non_null(qp);
	move_to(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT);
	move_to(qp, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU);
	move_to(qp, IBV_QPS_RTS,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC);
	return qp;
}

static struct qp_object *begin(void)
{
	static const struct completion_sink_ops ops = { .take = take, .withdraw = withdraw };
	static struct completion_sink sink = { .ops = &ops };
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1 };
	struct gid_entry own;

	taken_count = seen_count = 0;
	memset(&memory, 0, sizeof(memory));
	assert_non_null(settings_get());
	assert_non_null(builder.context = context_open(&(struct context_plan){ .device = 0 }));
	assert_non_null(pd = pd_create(builder));
	assert_non_null(
		cq = cq_object_create(builder, &(struct cq_plan){ .size = 4, .sink = &sink }));
	assert_non_null(mr = mr_register(builder, pd, &memory, sizeof(memory), (uintptr_t)&memory,
					 RIGHTS | IBV_ACCESS_ZERO_BASED));

	struct srq_object *srq = srq_object_create(
		builder, &(struct srq_plan){ .pd = pd, .max_wr = 1, .max_sge = 1 });

	assert_non_null(
		target = qp_object_create(builder, &(struct qp_plan){ .kind = QP_DC_TARGET,
								      .pd = pd,
								      .recv_cq = cq,
								      .srq = srq,
								      .dc_key = ACCESS_KEY }));
	start_target();
	assert_true(port_info_get_gid(0, 0, &own));
	memcpy(&address.grh.dgid, &own.gid, sizeof(own.gid));
	assert_ok(ah_resolve(builder.context, &address, &route));
	return new_initiator();
}

static struct ibv_sge place(uint64_t offset, uint32_t length)
{
	return (struct ibv_sge){ .addr = offset, .length = length, .lkey = mr->object.number };
}

/* `list` is what follows the request in its entry. */
static void post(struct qp_object *qp, struct send_wqe request, const void *list, size_t size)
{
	lane_begin_post(qp->lane);

	struct send_wqe *wqe = wq_at(&qp->engine.sq, qp->engine.sq.head++);

	*wqe = request;
	wqe->flags |= WQE_SIGNALLED;
	if (size)
		memcpy(wqe->sge, list, size);
	*wq_dc_peer(&qp->engine.sq, wqe) =
		(struct dc_peer){ .route = route, .key = ACCESS_KEY, .qpn = target->object.number };
	lane_end_post_send(qp->lane, &qp->engine, true);
}

static void post_with(struct qp_object *qp, struct send_wqe request, struct ibv_sge sge)
{
	request.num_sge = 1;
	request.length = sge.length;
	post(qp, request, &sge, sizeof(sge));
}

static void post_increment(struct qp_object *qp, uint64_t result_at)
{
	post_with(qp,
		  (struct send_wqe){ .op = WQE_FETCH_ADD,
				     .remote = { .rkey = mr->rkey, .swap_add = 1 } },
		  place(result_at, 8));
}

TEST(more_initiators_than_responders_all_get_their_turns)
{
	static struct qp_object *crowd[CROWD];
	bool fetched[2 * CROWD] = { false };

	crowd[0] = begin();
	for (int i = 1; i < CROWD; i++)
		crowd[i] = new_initiator();
	for (int round = 0; round < 2; round++) {
		for (uint64_t i = 0; i < CROWD; i++)
			post_increment(crowd[i], 8 * (1 + i));
		for (int i = 0; i < CROWD; i++)
			assert_ok(next_status());
		for (int i = 0; i < CROWD; i++) {
			assert_true(memory.words[1 + i] < ARRAY_SIZE(fetched) &&
				    !fetched[memory.words[1 + i]]);
			fetched[memory.words[1 + i]] = true;
		}
	}
	assert_int_equal(memory.words[0], 2 * CROWD);
	context_close(builder.context);
}

TEST(an_initiator_connects_anew_after_its_target_was_reset)
{
	struct qp_object *qp = begin();

	post_increment(qp, 8);
	assert_ok(next_status());
	move_to(target, IBV_QPS_RESET, 0);
	start_target();
	post_increment(qp, 8);
	assert_ok(next_status());
	assert_int_equal(memory.words[0], 2);
	context_close(builder.context);
}

TEST(an_atomic_of_4_bytes_leaves_its_neighbours_alone)
{
	struct qp_object *qp = begin();
	struct send_wqe add = { .op = WQE_FETCH_ADD,
				.flags = WQE_MASKED | WQE_BIG_ENDIAN,
				.remote = { .rkey = mr->rkey, .swap_add = 3 } };
	struct send_wqe swap = { .op = WQE_COMPARE_SWAP,
				 .flags = WQE_MASKED,
				 .remote = { .va = 4,
					     .rkey = mr->rkey,
					     .swap_add = 0xabcd,
					     .compare = 0xff00000007,
					     .swap_mask = 0xff00,
					     .compare_mask = 0xff0000000f } };

	memcpy(memory.halves, (uint32_t[]){ 0xfffffffe, 0x77, 5, 5 }, sizeof(memory.halves));
	post_with(qp, add, place(8, 4));
	assert_ok(next_status());
	assert_memory_equal(memory.halves, ((uint32_t[]){ 1, 0x77, htobe32(0xfffffffe), 5 }), 16);
	post_with(qp, swap, place(8, 4));
	assert_ok(next_status());
	assert_memory_equal(memory.halves, ((uint32_t[]){ 1, 0xab77, 0x77, 5 }), 16);
	add.remote.va = 2;
	post_with(qp, add, place(8, 4));
	assert_int_equal(next_status(), IBV_WC_REM_INV_REQ_ERR);
	context_close(builder.context);
}

TEST(a_wait_holds_its_queue_until_the_counter_gets_there)
{
	static uint32_t counter = UINT32_MAX;
	struct qp_object *qp = begin(), *other = new_initiator();

	post(qp, (struct send_wqe){ .op = WQE_WAIT, .wait = { .counter = &counter, .until = 1 } },
	     NULL, 0);
	post_increment(qp, 8);
	post_increment(other, 16);
	assert_ok(next_status());
	assert_true(load_acquire(&taken_count) == 1 && memory.words[0] == 1);
	store_release(&counter, 1);
	assert_ok(next_status() ?: next_status());
	assert_true(memory.words[0] == 2 && memory.words[1] == 1);
	context_close(builder.context);
}

TEST(local_requests_check_their_keys)
{
	struct qp_object *qp = begin();
	struct send_wqe copy = { .op = WQE_COPY,
				 .length = 5000,
				 .copy = { .from = place(0, 0), .to = place(6000, 0) } };

	for (int i = 0; i < 5000; i++)
		memory.bytes[i] = (uint8_t)(i % 251);
	post(qp, (struct send_wqe){ .op = WQE_NOP }, NULL, 0);
	post_with(qp, (struct send_wqe){ .op = WQE_DUMP }, place(0, 1));
	post(qp, copy, NULL, 0);
	assert_ok(next_status() ?: next_status() ?: next_status());
	assert_memory_equal(memory.bytes + 6000, memory.bytes, 5000);

	post_with(qp, (struct send_wqe){ .op = WQE_DUMP }, place(sizeof(memory), 1));
	assert_int_equal(next_status(), IBV_WC_LOC_PROT_ERR);
	copy.copy.to.addr = sizeof(memory) - 4999;
	post(new_initiator(), copy, NULL, 0);
	assert_int_equal(next_status(), IBV_WC_LOC_PROT_ERR);
	assert_memory_equal(memory.bytes + 6000, memory.bytes, 5000);
	context_close(builder.context);
}

/* As UCX makes it: one huge piece that overhangs the region, a tag of 0, and an address of 0. */
TEST(an_indirect_key_works_only_while_its_region_does)
{
	struct qp_object *qp = begin();
	struct mr *beneath =
		mr_register(builder, pd, &memory, 8, (uintptr_t)&memory, IBV_ACCESS_LOCAL_WRITE);
	struct mr *key = mr_create_indirect(builder, pd, 1, 0);
	struct key_piece piece = { .iova = (uintptr_t)&memory,
				   .length = 1U << 31,
				   .key = beneath->object.number };
	struct wqe_layout layout = { .key = key->rkey,
				     .changes = LAYOUT_ALL,
				     .access = REMOTE_RIGHTS,
				     .count = 2,
				     .length = 8 };
	struct send_wqe read = { .op = WQE_READ, .remote = { .rkey = key->rkey } };

	assert_int_equal(key->rkey & KEY_TAG_MASK, 0);
	assert_int_equal(mr_set_layout(key, &layout, &piece), EINVAL);
	post_with(new_initiator(), read, place(8, 8));
	assert_int_equal(next_status(), IBV_WC_REM_ACCESS_ERR);

	layout.count = 1;
	memory.words[0] = 42;
	assert_ok(mr_set_layout(key, &layout, &piece));
	post_with(qp, read, place(8, 8));
	assert_ok(next_status());
	assert_int_equal(memory.words[1], 42);

	assert_ok(object_destroy(&beneath->object));
	post_with(qp, read, place(8, 8));
	assert_int_equal(next_status(), IBV_WC_REM_ACCESS_ERR);
	piece.key = key->rkey;
	assert_ok(mr_set_layout(key, &layout, &piece));
	post_with(new_initiator(), read, place(8, 8));
	assert_int_equal(next_status(), IBV_WC_REM_ACCESS_ERR);
	context_close(builder.context);
}
