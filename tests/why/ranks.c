/* An MPI job that talks until a file appears. Then rank 1 sleeps, with messages that wait for it.
 */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define WORDS 65536

int main(int argc, char **argv)
{
	static int words[WORDS];
	int rank, rests = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (unsigned int round = 0; !rests; round++) {
		MPI_Allreduce(MPI_IN_PLACE, words, 1 << round % 17, MPI_INT, MPI_MAX,
			      MPI_COMM_WORLD);
		rests = !access(argv[1], F_OK);
		MPI_Bcast(&rests, 1, MPI_INT, 0, MPI_COMM_WORLD);
		if (round == 17 && !rank && puts("talking") >= 0)
			fflush(stdout);
	}
	if (rank == 1 && puts("resting") >= 0 && !fflush(stdout))
		for (;;)
			pause();
	for (int i = 0; i < 4; i++)
		MPI_Send(words, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
	MPI_Barrier(MPI_COMM_WORLD);
	return MPI_Finalize();
}
