/* Each rank sends the next more checked messages than a queue's 16-bit counters can count. */
#include <mpi.h>
#include <stdio.h>

#define WINDOW 250
#define ROUNDS 280

int main(int argc, char **argv)
{
	long out[WINDOW], in[WINDOW], wrong = 0;
	MPI_Request requests[2 * WINDOW];
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;

	for (long first = 0; first < (long)ROUNDS * WINDOW; first += WINDOW) {
		for (int i = 0; i < WINDOW; i++) {
			out[i] = (first + i) * ranks + rank;
			MPI_Irecv(&in[i], 1, MPI_LONG, left, 0, MPI_COMM_WORLD, &requests[i]);
			MPI_Isend(&out[i], 1, MPI_LONG, right, 0, MPI_COMM_WORLD,
				  &requests[WINDOW + i]);
		}
		MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
		for (int i = 0; i < WINDOW; i++)
			wrong += in[i] != (first + i) * ranks + left;
	}
	MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	if (!rank)
		printf("many: %s, with %ld wrong words\n", wrong ? "failed" : "passed", wrong);
	MPI_Finalize();
	return wrong != 0;
}
