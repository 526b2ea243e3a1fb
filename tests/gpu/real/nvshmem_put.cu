// Each PE's kernel puts data with a signal to the next PE, and checks what the one before it has put.
#include <nvshmem.h>
#include <nvshmemx.h>

#include "kit.cuh"

const int WORDS = 4096, ROUNDS = 20;

__global__ void pass_on(uint64_t *source, uint64_t *target, uint64_t *signal, int *wrong)
{
	int own = nvshmem_my_pe(), count = nvshmem_n_pes();

	for (uint64_t round = 0; round < ROUNDS; round++) {
		uint64_t *from = source + round * WORDS, *to = target + round * WORDS;

		for (int i = 0; i < WORDS; i++)
			from[i] = own + round + i;
		nvshmem_uint64_put_signal(to, from, WORDS, signal, 1, NVSHMEM_SIGNAL_ADD, (own + 1) % count);
		nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, round + 1);
		for (int i = 0; i < WORDS; i++)
			*wrong += to[i] != (own + count - 1) % count + round + i;
	}
	nvshmem_quiet();
}

int main(int argc, char **argv)
{
	int rank = number_in("PET_NODE_RANK"), ranks = number_in("PET_NNODES"), count = -1;
	nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
	nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;

	REQUIRE(argc == 2);
	MUST(cudaSetDevice(0));
	if (!rank)
		MUST(nvshmemx_get_uniqueid(&id));
	share(argv[1], rank, &id, sizeof(id));
	MUST(nvshmemx_set_attr_uniqueid_args(rank, ranks, &id, &attr));
	MUST(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr));

	auto source = (uint64_t *)nvshmem_calloc(ROUNDS * WORDS, 8), target = (uint64_t *)nvshmem_calloc(ROUNDS * WORDS, 8);
	auto signal = (uint64_t *)nvshmem_calloc(1, 8);
	auto wrong = (int *)nvshmem_calloc(1, sizeof(int));

	REQUIRE(source && target && signal && wrong);
	pass_on<<<1, 1>>>(source, target, signal, wrong);
	MUST(cudaDeviceSynchronize());
	MUST(cudaMemcpy(&count, wrong, sizeof(int), cudaMemcpyDeviceToHost));
	REQUIRE(count == 0);
	nvshmem_barrier_all();
	nvshmem_finalize();
	printf("rank %d has its data\n", rank);
	return 0;
}
