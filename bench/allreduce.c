/* Times MPI_Allreduce of 4 bytes and of 1 MiB, and checks each sum. Prints both times, in us. */
#include <mpi.h>

#include "common.h"

#define WARM_UP 10
#define LARGE ((1 << 20) / (int)sizeof(int))

static int rank, ranks;

static double time_of(int count, int rounds)
{
	static int own[LARGE], sums[LARGE];
	double began = 0;

	for (int round = -WARM_UP; round < rounds; round++) {
		if (!round)
			began = seconds();
		own[count - 1] = rank + round;
		MPI_Allreduce(own, sums, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		must(sums[count - 1] == ranks * (ranks - 1) / 2 + ranks * round);
	}
	return (seconds() - began) / rounds * 1e6;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	double small = time_of(1, 20000 / ranks), large = time_of(LARGE, 400 / ranks);

	if (!rank)
		printf("times %.1f %.0f\n", small, large);
	return MPI_Finalize();
}
