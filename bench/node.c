/* Opens the device, and connects QPs between forked processes. */
#include "node.h"

#include "common.h"

struct ibv_context *context;
struct ibv_pd *pd;
struct roster *roster;
static union ibv_gid gid;

void open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	must(list && list[0] && (context = ibv_open_device(list[0])) &&
	     (pd = ibv_alloc_pd(context)) && !ibv_query_gid(context, 1, 0, &gid));
	ibv_free_device_list(list);
}

void open_node(struct node *node, int count, uint32_t depth, char *memory, size_t size)
{
	node->cq = ibv_create_cq(context, 1024, NULL, node->channel, 0);
	node->mr = ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	node->count = count;
	for (int i = 0; i < count; i++)
		must(node->qps[i] = ibv_create_qp(
			     pd, &(struct ibv_qp_init_attr){ NULL,
							     node->cq,
							     node->cq,
							     NULL,
							     { depth, DEPTH, 1, 1, 0 },
							     IBV_QPT_RC,
							     1 }));
}

void connect_qp(struct ibv_qp *qp, uint32_t peer)
{
	static const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = { .path_mtu = IBV_MTU_4096,
				    .dest_qp_num = peer,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				    .ah_attr = { .grh.dgid = gid, .is_global = 1, .port_num = 1 },
				    .port_num = 1,
				    .timeout = 14,
				    .retry_cnt = 7,
				    .rnr_retry = 7,
				    .min_rnr_timer = 1 };

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		must(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state - IBV_QPS_INIT]));
}

int fork_ranks(int ranks)
{
	pthread_barrierattr_t shared;
	int rank = ranks - 1;

	roster = mmap(NULL, sizeof(*roster), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&roster->barrier, &shared, ranks);
	while (rank && fork())
		rank--;
	open_device();
	return rank;
}

void meet(void)
{
	pthread_barrier_wait(&roster->barrier);
}

void publish(const struct node *node, int rank)
{
	roster->rkeys[rank] = node->mr->rkey;
	for (int i = 0; i < node->count; i++)
		roster->qpns[rank][i] = node->qps[i]->qp_num;
	meet();
}
