/* Each MPI rank sends each other rank a few messages, and no two of them have the same length. */
#include <mpi.h>

#define RANKS 4
#define ROUNDS 4

/* Far enough apart to be told from each other behind UCX's header. mpi.sh has the same formula. */
static int length_of(int round, int from, int to)
{
	return 1500 + 100 * ((round * RANKS + from) * RANKS + to);
}

int main(int argc, char **argv)
{
	static char out[8192], in[8192];
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int round = 0; round < ROUNDS; round++) {
		for (int step = 1; step < RANKS; step++) {
			int to = (rank + step) % RANKS, from = (rank + RANKS - step) % RANKS;

			MPI_Sendrecv(out, length_of(round, rank, to), MPI_CHAR, to, round, in,
				     length_of(round, from, rank), MPI_CHAR, from, round,
				     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		}
	}
	return MPI_Finalize();
}
