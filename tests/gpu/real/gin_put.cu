// Each rank's kernel puts its buffer to the next rank by NCCL's GIN, and waits for the signal of the one before it.
#include <nccl.h>
#include <nccl_device.h>
#include <vector>

#include "kit.cuh"

const size_t WORDS = 1 << 16, BYTES = WORDS * sizeof(int);

__global__ void pass_on(ncclWindow_t source, ncclWindow_t target, ncclDevComm comm)
{
	ncclGin gin(comm, 0);

	gin.put(ncclTeamWorld(comm), (comm.rank + 1) % comm.nRanks, target, 0, source, 0, BYTES, ncclGin_SignalInc{ 0 });
	gin.waitSignal(ncclCoopCta(), 0, 1);
	gin.flush(ncclCoopCta());
}

static void meet(ncclComm_t comm, void *scratch)
{
	MUST(ncclAllReduce(scratch, scratch, 1, ncclInt, ncclSum, comm, nullptr));
	MUST(cudaDeviceSynchronize());
}

int main(int argc, char **argv)
{
	int rank = number_in("PET_NODE_RANK"), ranks = number_in("PET_NNODES");
	ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
	std::vector<int> words(WORDS);
	ncclWindow_t windows[2];
	void *buffers[2], *scratch;
	ncclDevComm for_kernels;
	ncclUniqueId id;
	ncclComm_t comm;

	REQUIRE(argc == 2);
	MUST(cudaSetDevice(0));
	if (!rank)
		MUST(ncclGetUniqueId(&id));
	share(argv[1], rank, &id, sizeof(id));
	MUST(ncclCommInitRank(&comm, ranks, id, rank));
	for (int i = 0; i < 2; i++) {
		MUST(ncclMemAlloc(&buffers[i], BYTES));
		MUST(ncclCommWindowRegister(comm, buffers[i], BYTES, &windows[i], NCCL_WIN_COLL_SYMMETRIC));
	}
	needs.ginSignalCount = 1;
	needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
	MUST(ncclDevCommCreate(comm, &needs, &for_kernels));
	for (size_t i = 0; i < WORDS; i++)
		words[i] = rank + (int)i;
	MUST(cudaMemcpy(buffers[0], words.data(), BYTES, cudaMemcpyHostToDevice));
	MUST(cudaMalloc(&scratch, sizeof(int)));
	meet(comm, scratch);
	pass_on<<<1, 1>>>(windows[0], windows[1], for_kernels);
	MUST(cudaDeviceSynchronize());
	MUST(cudaMemcpy(words.data(), buffers[1], BYTES, cudaMemcpyDeviceToHost));
	for (size_t i = 0; i < WORDS; i++)
		REQUIRE(words[i] == (rank + ranks - 1) % ranks + (int)i);
	meet(comm, scratch);
	MUST(ncclDevCommDestroy(comm, &for_kernels));
	MUST(ncclCommDestroy(comm));
	printf("rank %d has its data\n", rank);
	return 0;
}
