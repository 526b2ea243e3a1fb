// A kernel spins on a flag while RDMA writes data and then the flag, and while the program is inside each call
// that waits for that kernel. Then 64 MiB WRITEs between GPU buffers are timed beside bare copies.
#include <chrono>
#include <cuda_runtime.h>
#include <infiniband/verbs.h>
#include <thread>
#include <vector>

#include "kit.cuh"

const size_t LARGE = 64 << 20, WORDS = 1 << 17, FLAG_AT = 8 * WORDS;
const int RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

static ibv_cq *cq;
static ibv_qp *qp;

__global__ void await_round(volatile uint64_t *words, uint64_t round, int *wrong)
{
	while (words[WORDS] != round)
		;
	__threadfence_system();
	for (size_t i = threadIdx.x; i < WORDS; i += blockDim.x)
		if (words[i] != round + i)
			atomicAdd(wrong, 1);
}

static void connect(ibv_qp *own, const ibv_qp *peer)
{
	ibv_qp_attr attr = {};

	attr.qp_state = IBV_QPS_INIT;
	attr.port_num = attr.ah_attr.port_num = attr.ah_attr.is_global = attr.ah_attr.grh.hop_limit = 1;
	attr.qp_access_flags = RIGHTS;
	attr.path_mtu = IBV_MTU_4096;
	attr.dest_qp_num = peer->qp_num;
	attr.timeout = 20;
	attr.retry_cnt = attr.rnr_retry = 7;
	MUST(ibv_query_gid(own->context, 1, 0, &attr.ah_attr.grh.dgid));
	MUST(ibv_modify_qp(own, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	MUST(ibv_modify_qp(own, &attr,
			   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	MUST(ibv_modify_qp(own, &attr,
			   IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				   IBV_QP_MAX_QP_RD_ATOMIC));
}

static ibv_pd *open_pair()
{
	ibv_device **devices = ibv_get_device_list(nullptr);
	REQUIRE(devices && devices[0]);
	ibv_context *context = ibv_open_device(devices[0]);
	REQUIRE(context);
	ibv_pd *pd = ibv_alloc_pd(context);
	ibv_qp_init_attr init = {};

	// With a CQ of its own, the responder runs on urnic's thread.
	init.send_cq = init.recv_cq = ibv_create_cq(context, 16, nullptr, nullptr, 0);
	init.qp_type = IBV_QPT_RC;
	init.cap.max_send_wr = 8;
	init.cap.max_send_sge = init.sq_sig_all = 1;
	ibv_qp *peer = ibv_create_qp(pd, &init);
	init.send_cq = init.recv_cq = cq = ibv_create_cq(context, 16, nullptr, nullptr, 0);
	qp = ibv_create_qp(pd, &init);
	REQUIRE(qp && peer);
	connect(qp, peer);
	connect(peer, qp);
	return pd;
}

static void post_write(const ibv_mr *from, const ibv_mr *to, size_t offset, size_t length)
{
	ibv_sge sge = { (uintptr_t)from->addr + offset, (uint32_t)length, from->lkey };
	ibv_send_wr wr = {}, *bad;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.opcode = IBV_WR_RDMA_WRITE;
	wr.wr.rdma.remote_addr = (uintptr_t)to->addr + offset;
	wr.wr.rdma.rkey = to->rkey;
	MUST(ibv_post_send(qp, &wr, &bad));
}

static void await_completion(ibv_wc_status status = IBV_WC_SUCCESS)
{
	ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		;
	REQUIRE(count == 1 && wc.status == status);
}

static ibv_mr *register_gpu(ibv_pd *pd)
{
	void *memory;

	MUST(cudaMalloc(&memory, LARGE));
	MUST(cudaMemset(memory, 0, LARGE));
	MUST(cudaDeviceSynchronize());
	ibv_mr *mr = ibv_reg_mr(pd, memory, LARGE, RIGHTS);
	REQUIRE(mr);
	return mr;
}

enum meanwhile { SYNCHRONISES, FREES, FREES_PINNED, CAPTURES, WAYS };

static void run_round(const ibv_mr *from, const ibv_mr *to, uint64_t round, int *wrong)
{
	std::vector<uint64_t> words(WORDS + 1, round);
	void *spare, *pinned;
	cudaStream_t stream;
	cudaGraph_t graph;

	for (size_t i = 0; i < WORDS; i++)
		words[i] += i;
	MUST(cudaMemcpy(from->addr, words.data(), FLAG_AT + 8, cudaMemcpyHostToDevice));
	MUST(cudaMalloc(&spare, 4 << 20));
	MUST(cudaMallocHost(&pinned, 4096));
	MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	MUST(cudaDeviceSynchronize());
	await_round<<<1, 256>>>((uint64_t *)to->addr, round, wrong);
	MUST(cudaGetLastError());
	if (round % WAYS == CAPTURES)
		MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));

	std::thread sender([&] {
		// Only so that the main thread is likely to be inside its call.
		usleep(20000);
		post_write(from, to, 0, FLAG_AT);
		post_write(from, to, FLAG_AT, 8);
		await_completion();
		await_completion();
	});

	if (round % WAYS == SYNCHRONISES)
		MUST(cudaDeviceSynchronize());
	if (round % WAYS == FREES)
		MUST(cudaFree(spare));
	if (round % WAYS == FREES_PINNED)
		MUST(cudaFreeHost(pinned));
	sender.join();
	if (round % WAYS == CAPTURES)
		MUST(cudaStreamEndCapture(stream, &graph));
	MUST(cudaDeviceSynchronize());
	printf("round %llu is over\n", (unsigned long long)round);
}

// The kernel waits for the very memory that is being freed. This ends the QP.
static void free_under_region(const ibv_mr *from, const ibv_mr *to, uint64_t round, int *wrong)
{
	uint64_t flag = 1;
	void *next;

	MUST(cudaMemset(to->addr, 0, LARGE));
	MUST(cudaDeviceSynchronize());
	await_round<<<1, 256>>>((uint64_t *)to->addr, round, wrong);

	std::thread sender([&] {
		usleep(20000);
		post_write(from, to, 0, FLAG_AT + 8);
		await_completion();
	});

	MUST(cudaFree(to->addr));
	sender.join();
	MUST(cudaMalloc(&next, LARGE));
	MUST(cudaMemset(next, 0, LARGE));
	MUST(cudaDeviceSynchronize());
	post_write(from, to, FLAG_AT, 8);
	await_completion(IBV_WC_REM_ACCESS_ERR);
	MUST(cudaMemcpy(&flag, (char *)next + FLAG_AT, 8, cudaMemcpyDeviceToHost));
	REQUIRE(flag == 0);
}

template <typename Work> static double gigabits(Work work)
{
	const int times = 10;

	work();
	auto began = std::chrono::steady_clock::now();
	for (int i = 0; i < times; i++)
		work();
	return times * 8e-9 * LARGE / std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

int main()
{
	ibv_pd *pd = open_pair();
	ibv_mr *from = register_gpu(pd), *to = register_gpu(pd);
	int *wrong, count;
	void *host;

	setbuf(stdout, nullptr);
	MUST(cudaMalloc(&wrong, sizeof(int)));
	MUST(cudaMemset(wrong, 0, sizeof(int)));
	for (uint64_t round = 1; round <= 5 * WAYS; round++)
		run_round(from, to, round, wrong);
	MUST(cudaMemcpy(&count, wrong, sizeof(int), cudaMemcpyDeviceToHost));
	REQUIRE(count == 0);

	MUST(cudaMallocHost(&host, LARGE));
	double bare = gigabits([&] {
		MUST(cudaMemcpy(host, from->addr, LARGE, cudaMemcpyDeviceToHost));
		MUST(cudaMemcpy(to->addr, host, LARGE, cudaMemcpyHostToDevice));
	});
	double written = gigabits([&] {
		post_write(from, to, 0, LARGE);
		await_completion();
	});
	printf("figure: 64 MiB WRITEs %.1f Gb/s, bare copies to the host and back %.1f Gb/s\n", written, bare);
	free_under_region(from, to, 5 * WAYS, wrong);
	return 0;
}
