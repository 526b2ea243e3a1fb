/*
 * The limit on one host: a ring of urnic's sizes between two processes, with no verbs and no
 * checks.
 *
 *   ring lat         ping-pong of 8 bytes, in us one way
 *   ring rate QPS    a stream of 8 bytes, in millions a second; each touches one QP's worth of
 * state ring bw          a stream of 64 KiB, copied in and out, in Gb/s
 */
#include <stdbool.h>
#include <stdint.h>

#include "common.h"

#define LINE 64
#define SLOTS 256
#define SEGMENT 32768
#define SEGMENTS 16
#define QP_BYTES 5120
#define QP_HOT_LINES 6

struct line {
	_Alignas(LINE) uint64_t number;
	uint64_t payload;
};

struct ring {
	struct line slots[SLOTS], taken;
	char data[SEGMENTS][SEGMENT];
};

static void await(const struct line *line, uint64_t number)
{
	while (__atomic_load_n(&line->number, __ATOMIC_ACQUIRE) < number)
		;
}

static void publish(struct line *line, uint64_t number)
{
	line->payload = number;
	__atomic_store_n(&line->number, number, __ATOMIC_RELEASE);
}

/* The consumer's line is read only when the ring looks full. */
static void await_space(const struct ring *ring, uint64_t number, uint64_t depth)
{
	static uint64_t taken;

	while (number > taken + depth)
		taken = __atomic_load_n(&ring->taken.number, __ATOMIC_ACQUIRE);
}

static void ping_pong(struct ring rings[2], bool sends, uint64_t count)
{
	for (uint64_t n = 1; n <= count; n++) {
		if (sends)
			publish(&rings[0].slots[n % SLOTS], n);
		await(&rings[sends].slots[n % SLOTS], n);
		if (!sends)
			publish(&rings[1].slots[n % SLOTS], n);
	}
}

static void stream_small(struct ring *ring, bool sends, uint64_t count, size_t qps)
{
	volatile char *state = calloc(qps, QP_BYTES);

	must(state);
	for (uint64_t n = 1; n <= count; n++) {
		for (size_t line = 0; line < QP_HOT_LINES; line++)
			state[n % qps * QP_BYTES + line * LINE]++;
		if (sends)
			await_space(ring, n, SLOTS);
		else
			await(&ring->slots[n % SLOTS], n);
		publish(sends ? &ring->slots[n % SLOTS] : &ring->taken, n);
	}
	free((void *)state);
}

static void stream_large(struct ring *ring, bool sends, uint64_t count)
{
	static char message[2][SEGMENT];

	memset(message, 1, sizeof(message));
	for (uint64_t n = 1; n <= count; n++) {
		if (sends) {
			await_space(ring, n, SEGMENTS);
			memcpy(ring->data[n % SEGMENTS], message[n % 2], SEGMENT);
			publish(&ring->slots[n % SLOTS], n);
		} else {
			await(&ring->slots[n % SLOTS], n);
			memcpy(message[n % 2], ring->data[n % SEGMENTS], SEGMENT);
			publish(&ring->taken, n);
		}
	}
}

int main(int argc, char **argv)
{
	bool lat = argc == 2 && !strcmp(argv[1], "lat"), bw = argc == 2 && !strcmp(argv[1], "bw");
	size_t qps = argc == 3 && !strcmp(argv[1], "rate") ? strtoul(argv[2], NULL, 10) : 0;

	if (!lat && !bw && !qps) {
		fputs("usage: ring lat | rate QPS | bw\n", stderr);
		return 2;
	}

	struct ring *rings = mmap(NULL, 2 * sizeof(*rings), PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint64_t count = qps ? 10000000 : 200000;
	pid_t child = fork();
	double began = seconds();

	must(rings != MAP_FAILED && child >= 0);
	if (lat)
		ping_pong(rings, child, count);
	else if (bw)
		stream_large(rings, child, count);
	else
		stream_small(rings, child, count, qps);
	if (!child || wait(NULL) < 0)
		return 0;

	double rate = (double)count / (seconds() - began);

	if (lat)
		printf("%.3f\n", 1e6 / rate / 2);
	else
		printf("%.3f\n", bw ? rate * SEGMENT * 8 / 1e9 : rate / 1e6);
	return 0;
}
