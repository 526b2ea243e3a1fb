/*
 * Every rank sends to rank 0, which is busy meanwhile. So its receive queue fills up, and each of
 * those receives has a completion waiting. Exits with 0 if every message arrives.
 */
#include <mpi.h>
#include <unistd.h>

/* UCX refills its queue in batches of 16, so it is wholly full only in some rounds. */
#define ROUNDS 16
#define BUSY_MICROSECONDS 300000

#define MESSAGES 1000

int main(int argc, char **argv)
{
	int rank, ranks, word = 0;
	long sum = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int round = 0; round < ROUNDS; round++) {
		/* Rank 1 sends one more, which shifts the batches. */
		for (int i = 0; rank && i < MESSAGES + (rank == 1); i++)
			MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
		if (!rank)
			usleep(BUSY_MICROSECONDS);
		for (int i = 0; !rank && i < MESSAGES * (ranks - 1) + 1; i++) {
			MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
				 MPI_STATUS_IGNORE);
			sum += word;
		}
	}
	return MPI_Finalize() ||
	       (!rank && sum != ROUNDS * (MESSAGES * ranks * (ranks - 1L) / 2 + 1));
}
