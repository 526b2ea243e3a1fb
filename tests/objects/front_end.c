/* A front end that knows nothing of libibverbs' handles, and has a sink of its own for completions.
 */
#include "check.h"
#include "objects/mr.h"
#include "objects/opening.h"
#include "objects/qp.h"

#define LENGTH 100

static const struct front_end front = { .kinds = { [OBJECT_CQ] = { .verb = "make_cq" },
						   [OBJECT_PD] = { .verb = "make_pd" },
						   [OBJECT_MR] = { .verb = "make_region" },
						   [OBJECT_QP] = { .verb = "make_qp" } } };
static struct cqe taken;
static uint32_t taken_count;

static enum cq_outcome take(struct completion_sink *sink, const struct cqe *cqe,
			    struct wakeups *wakeups)
{
	(void)sink, (void)wakeups;
	taken = *cqe;
	atomic_add(&taken_count, 1);
	return CQ_PUSHED;
}

static uint32_t withdraw(struct completion_sink *sink, const struct work_queue *queue)
{
	(void)sink, (void)queue;
	return 0;
}

static void connect_to_itself(struct qp_object *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->object.number,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				    .ah_attr = { .is_global = 1, .port_num = 1 },
				    .port_num = 1 };
	struct gid_entry own;
	enum ibv_qp_state state;

	assert_true(port_info_get_gid(0, 0, &own));
	memcpy(&attr.ah_attr.grh.dgid, &own.gid, sizeof(own.gid));
	assert_ok(qp_object_modify(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		&state));
	attr.qp_state = IBV_QPS_RTR;
	assert_ok(qp_object_modify(qp, &attr,
				   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					   IBV_QP_RQ_PSN,
				   &state));
	attr.qp_state = IBV_QPS_RTS;
	assert_ok(qp_object_modify(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN, &state));
	assert_int_equal(state, IBV_QPS_RTS);
}

static void write_second_half(struct qp_object *qp, const struct mr *mr)
{
	lane_begin_post(qp->lane);

	struct send_wqe *wqe = wq_at(&qp->engine.sq, qp->engine.sq.head++);

	*wqe = (struct send_wqe){ .wr_id = 7,
				  .op = WQE_WRITE,
				  .flags = WQE_SIGNALLED,
				  .num_sge = 1,
				  .length = LENGTH,
				  .remote = { .rkey = mr->rkey, .va = mr->region.iova + LENGTH } };
	wqe->sge[0] = (struct ibv_sge){ .addr = mr->region.iova,
					.length = LENGTH,
					.lkey = mr->object.number };
	lane_end_post_send(qp->lane, &qp->engine, true);
}

TEST(it_makes_objects_and_gets_their_completions)
{
	static const struct completion_sink_ops ops = { .take = take, .withdraw = withdraw };
	static struct completion_sink sink = { .ops = &ops };
	static char bytes[2 * LENGTH] = "from another front end";

	assert_non_null(settings_get());

	struct builder builder = { .front = &front,
				   .context = context_open(&(struct context_plan){ .device = 0 }) };

	assert_non_null(builder.context);

	struct pd *pd = pd_create(builder);
	struct cq_object *cq =
		cq_object_create(builder, &(struct cq_plan){ .size = 4, .sink = &sink });
	struct qp_plan plan = { .kind = QP_UC,
				.pd = pd,
				.send_cq = cq,
				.cap = { .max_send_wr = 1, .max_send_sge = 1 } };

	assert_true(pd && cq);
	assert_true(!qp_object_create(builder, &plan) && errno == EINVAL);
	plan.recv_cq = cq;

	struct qp_object *qp = qp_object_create(builder, &plan);
	struct mr *mr = mr_register(builder, pd, bytes, sizeof(bytes), (uintptr_t)bytes,
				    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

	assert_true(qp && mr);
	connect_to_itself(qp);
	write_second_half(qp, mr);
	card_drain();
	assert_int_equal(load_acquire(&taken_count), 1);
	assert_true(taken.wc.wr_id == 7 && taken.wc.status == IBV_WC_SUCCESS);
	assert_string_equal(bytes + LENGTH, bytes);

	assert_int_equal(object_destroy(&cq->object), EBUSY);
	assert_ok(object_destroy(&qp->object) ?: object_destroy(&mr->object));
	assert_ok(object_destroy(&cq->object) ?: object_destroy(&pd->object));
	context_close(builder.context);
}
