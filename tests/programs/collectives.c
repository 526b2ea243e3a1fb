/* An MPI all-reduce and all-to-all from 8 bytes to 4 MiB, with every word checked. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_WORDS (4L << 20 >> 3)

static long word(long from, long to, long index, long words)
{
	return from * 1000003 + to * 10007 + index * 31 + words;
}

static long count_errors(int rank, int ranks, int words, long *out, long *in)
{
	long errors = 0;

	for (long i = 0; i < words; i++)
		out[i] = word(rank, 0, i, words);
	MPI_Allreduce(out, in, words, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (long i = 0; i < words; i++) {
		for (int from = 0; from < ranks; from++)
			in[i] -= word(from, 0, i, words);
		errors += in[i] != 0;
	}

	for (long i = 0; i < (long)ranks * words; i++)
		out[i] = word(rank, i / words, i % words, words);
	MPI_Alltoall(out, words, MPI_LONG, in, words, MPI_LONG, MPI_COMM_WORLD);
	for (long i = 0; i < (long)ranks * words; i++)
		errors += in[i] != word(i / words, rank, i % words, words);
	return errors;
}

int main(int argc, char **argv)
{
	long errors = 0, total;
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	long *out = calloc(2 * MAX_WORDS * ranks, sizeof(long));

	for (int words = 1; words <= MAX_WORDS; words *= 2)
		errors += count_errors(rank, ranks, words, out, out + MAX_WORDS * ranks);
	MPI_Allreduce(&errors, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	if (!rank && !total)
		printf("%d ranks agree up to %ld bytes\n", ranks, MAX_WORDS * 8);
	free(out);
	MPI_Finalize();
	return total != 0;
}
