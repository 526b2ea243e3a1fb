/*
 * mpi_calls COUNTER [PART]...: MPI's point-to-point, collective and one-sided calls, with every
 * word checked. COUNTER is the device's port_rcv_data file. MPI libraries change to another path
 * without a word, so a part also fails if rank 0's data did not come through the device.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_WORDS (1 << 17)
#define ATOMIC_ROUNDS 500

/* Sizes on both sides of the libraries' limits for inline, copied and rendezvous messages. */
static const int sizes[] = { 1, 7, 130, 1025, 9001, MAX_WORDS };
#define SIZES (int)(sizeof(sizes) / sizeof(sizes[0]))

/* The ranks form a ring, in which `left` and `right` are this one's neighbours. */
static int rank, ranks, left, right;
/* Each has MAX_WORDS for every rank. */
static long *out, *in;
/* Of the part that is running: wrong words, and the bytes that other ranks had to send here. */
static long errors, received;

/* No two messages of a run have the same contents. `tag` tells those of one size apart. */
static long word(int from, int tag, int words, long index)
{
	return (from + 1L) << 48 | (long)tag << 40 | (long)words << 20 | index;
}

static void fill(long *buffer, int tag, int words)
{
	for (long i = 0; i < words; i++)
		buffer[i] = word(rank, tag, words, i);
}

static void expect(const char *call, long got, long wanted)
{
	if (got != wanted && errors++ < 3)
		fprintf(stderr, "rank %d: %s gave %#lx, not %#lx\n", rank, call, got, wanted);
}

static void expect_message(const char *call, const long *buffer, int from, int tag, int words)
{
	for (long i = 0; i < words; i++)
		expect(call, buffer[i], word(from, tag, words, i));
	if (from != rank)
		received += words * sizeof(long);
}

static void expect_sum(const char *call, const long *buffer, int tag, int words)
{
	for (long i = 0; i < words; i++) {
		long sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += word(from, tag, words, i);
		expect(call, buffer[i], sum);
	}
	received += words * sizeof(long);
}

static void point_to_point(int words)
{
	MPI_Request request;
	MPI_Status status;

	fill(out, 1, words);
	MPI_Irecv(in, words, MPI_LONG, left, 1, MPI_COMM_WORLD, &request);
	MPI_Ssend(out, words, MPI_LONG, right, 1, MPI_COMM_WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_message("MPI_Ssend", in, left, 1, words);

	/* The probe makes this message arrive before its receive is posted. */
	fill(out, 2, words);
	MPI_Isend(out, words, MPI_LONG, left, 2, MPI_COMM_WORLD, &request);
	MPI_Probe(MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &status);
	MPI_Recv(in, words, MPI_LONG, status.MPI_SOURCE, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_message("MPI_Isend", in, right, 2, words);
}

static void collective(int words)
{
	fill(in, 3, words);
	MPI_Bcast(in, words, MPI_LONG, ranks - 1, MPI_COMM_WORLD);
	expect_message("MPI_Bcast", in, ranks - 1, 3, words);

	fill(out, 4, words);
	MPI_Allreduce(out, in, words, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	expect_sum("MPI_Allreduce", in, 4, words);

	for (int to = 0; to < ranks; to++)
		fill(out + to * words, 16 + to, words);
	MPI_Alltoall(out, words, MPI_LONG, in, words, MPI_LONG, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		expect_message("MPI_Alltoall", in + from * words, from, 16 + rank, words);
}

/* One-sided calls between fences, on a window of the program's own memory. */
static void fence(int words)
{
	long *exposed = in + MAX_WORDS;
	MPI_Win window;

	MPI_Win_create(exposed, words * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);
	fill(out, 5, words);
	MPI_Win_fence(0, window);
	MPI_Put(out, words, MPI_LONG, right, 0, words, MPI_LONG, window);
	MPI_Win_fence(0, window);
	expect_message("MPI_Put", exposed, left, 5, words);

	fill(exposed, 6, words);
	MPI_Win_fence(0, window);
	MPI_Get(in, words, MPI_LONG, right, 0, words, MPI_LONG, window);
	MPI_Win_fence(0, window);
	expect_message("MPI_Get", in, right, 6, words);

	fill(exposed, 7, words);
	fill(out, 7, words);
	MPI_Win_fence(0, window);
	for (int to = right; to != rank; to = (to + 1) % ranks)
		MPI_Accumulate(out, words, MPI_LONG, to, 0, words, MPI_LONG, MPI_SUM, window);
	MPI_Win_fence(0, window);
	expect_sum("MPI_Accumulate", exposed, 7, words);
	MPI_Win_free(&window);
}

/* A window of the library's memory, which every rank has zeroed by the time that this returns. */
static MPI_Win allocate_window(int words, long **exposed)
{
	MPI_Win window;

	MPI_Win_allocate(words * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, exposed,
			 &window);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
	memset(*exposed, 0, words * sizeof(long));
	MPI_Win_unlock(rank, window);
	MPI_Barrier(MPI_COMM_WORLD);
	return window;
}

/* One-sided calls under locks, in which the target takes no part. */
static void lock(int words)
{
	long *exposed;
	MPI_Win window = allocate_window(words, &exposed);

	fill(out, 8, words);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
	MPI_Put(out, words, MPI_LONG, right, 0, words, MPI_LONG, window);
	MPI_Win_flush(right, window);
	MPI_Get(in, words, MPI_LONG, right, 0, words, MPI_LONG, window);
	MPI_Win_unlock(right, window);
	expect_message("MPI_Get after MPI_Win_flush", in, rank, 8, words);
	MPI_Barrier(MPI_COMM_WORLD);

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
	expect_message("MPI_Put under a lock", exposed, left, 8, words);
	fill(exposed, 9, words);
	MPI_Win_unlock(rank, window);
	MPI_Barrier(MPI_COMM_WORLD);

	fill(out, 9, words);
	MPI_Win_lock_all(0, window);
	for (int to = right; to != rank; to = (to + 1) % ranks)
		MPI_Accumulate(out, words, MPI_LONG, to, 0, words, MPI_LONG, MPI_SUM, window);
	MPI_Win_flush_all(window);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_sync(window);
	expect_sum("MPI_Accumulate under a lock", exposed, 9, words);
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
}

/* All ranks draw tickets from a counter of rank 0's, and race to claim a word there each round. */
static void atomics(void)
{
	const long one = 1, unclaimed = 0, mine = rank + 1, tickets = (long)ranks * ATOMIC_ROUNDS;
	long *exposed, drawn[ATOMIC_ROUNDS], seen[ATOMIC_ROUNDS], claims[ATOMIC_ROUNDS];
	MPI_Win window = allocate_window(1 + ATOMIC_ROUNDS, &exposed);

	MPI_Win_lock_all(0, window);
	for (int i = 0; i < ATOMIC_ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &drawn[i], MPI_LONG, 0, 0, MPI_SUM, window);
		MPI_Compare_and_swap(&mine, &unclaimed, &seen[i], MPI_LONG, 0, 1 + i, window);
		MPI_Win_flush(0, window);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Get(claims, ATOMIC_ROUNDS, MPI_LONG, 0, 1, ATOMIC_ROUNDS, MPI_LONG, window);
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);

	/* The winner saw the word unclaimed, and everyone else saw the winner. */
	for (int i = 0; i < ATOMIC_ROUNDS; i++) {
		expect("MPI_Compare_and_swap", claims[i] >= 1 && claims[i] <= ranks, true);
		expect("MPI_Compare_and_swap", seen[i], claims[i] == mine ? unclaimed : claims[i]);
	}

	MPI_Gather(drawn, ATOMIC_ROUNDS, MPI_LONG, in, ATOMIC_ROUNDS, MPI_LONG, 0, MPI_COMM_WORLD);
	for (long ticket = 0; !rank && ticket < tickets; ticket++) {
		long holders = 0;

		for (long i = 0; i < tickets; i++)
			holders += in[i] == ticket;
		expect("MPI_Fetch_and_op", holders, 1);
	}
	/* From each other rank: an operand, a pair of operands, and the gathered ticket. */
	received += (tickets - ATOMIC_ROUNDS) * 4 * sizeof(long);
}

static void exchange(const char *memory, long *sent, long *landed, int tag, int words)
{
	fill(sent, tag, words);
	MPI_Sendrecv(sent, words, MPI_LONG, right, tag, landed, words, MPI_LONG, left, tag,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	expect_message(memory, landed, left, tag, words);
}

static long *map_words(long *address, int words)
{
	return mmap(address, words * sizeof(long), PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
}

/* New pages come to old addresses. A cache of regions that misses that uses the old pages. */
static void unmapping(int words)
{
	size_t size = 2 * words * sizeof(long);

	for (int tag = 32; tag < 64; tag += 8) {
		long *block = malloc(size);

		exchange("a new block", block, block + words, tag, words);
		block = realloc(block, 3 * size);
		exchange("a resized block", block, block + words, tag + 1, words);
		free(block);

		long *pages = map_words(NULL, 2 * words);

		exchange("a new mapping", pages, pages + words, tag + 2, words);
		madvise(pages, size, MADV_DONTNEED);
		exchange("discarded pages", pages, pages + words, tag + 3, words);
		munmap(pages, size);
		pages = map_words(pages, 2 * words);
		exchange("a mapping in another's place", pages, pages + words, tag + 4, words);
		munmap(pages, size);
	}
}

/* A part runs either once for each size, or just once. */
static const struct part {
	const char *name;
	void (*for_each_size)(int words);
	void (*once)(void);
} parts[] = {
	{ "point-to-point", point_to_point, NULL },
	{ "collective", collective, NULL },
	{ "fence", fence, NULL },
	{ "lock", lock, NULL },
	{ "atomics", NULL, atomics },
	{ "unmapping", unmapping, NULL },
};

/* The counter is in units of four bytes. */
static long device_bytes(const char *counter)
{
	FILE *file = fopen(counter, "r");
	char line[32] = "";

	if (!file || !fgets(line, sizeof(line), file)) {
		perror(counter);
		MPI_Abort(MPI_COMM_WORLD, 2);
		return 0;
	}
	fclose(file);
	return 4 * strtol(line, NULL, 10);
}

static bool passes(const struct part *part, const char *counter)
{
	long before = device_bytes(counter), total;

	errors = received = 0;
	MPI_Barrier(MPI_COMM_WORLD);
	if (part->once)
		part->once();
	for (int i = 0; part->for_each_size && i < SIZES; i++)
		part->for_each_size(sizes[i]);
	MPI_Allreduce(&errors, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	if (rank)
		return !total;

	long counted = device_bytes(counter) - before;
	bool good = !total && counted >= received;

	printf("%s: %s, with %ld wrong words; the device received %ld bytes, and needed %ld\n",
	       part->name, good ? "passed" : "FAILED", total, counted, received);
	fflush(stdout);
	return good;
}

static bool is_chosen(const char *name, int count, char **names)
{
	for (int i = 0; i < count; i++)
		if (!strcmp(names[i], name))
			return true;
	return !count;
}

int main(int argc, char **argv)
{
	bool good = true;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	out = calloc(2L * ranks * MAX_WORDS, sizeof(long));
	if (argc < 2 || ranks < 2 || !out) {
		fprintf(stderr,
			"usage: mpirun -np RANKS mpi_calls COUNTER [PART]..., with RANKS > 1\n");
		MPI_Abort(MPI_COMM_WORLD, 2);
		return 2;
	}
	in = out + ranks * MAX_WORDS;

	for (size_t i = 0; i < sizeof(parts) / sizeof(parts[0]); i++)
		if (is_chosen(parts[i].name, argc - 2, argv + 2))
			good &= passes(&parts[i], argv[1]);
	MPI_Finalize();
	free(out);
	return !good;
}
