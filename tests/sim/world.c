#include "world.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sys.h"

/* Real time. Only an endless loop within the engine takes this long. */
#define SECONDS_PER_SEED 60

struct world world;
struct totals totals;

static const char *command;
static char epitaph[512];

uint64_t any_scale(uint64_t low, uint64_t high)
{
	uint64_t from = low << between(0, 63 - (uint32_t)__builtin_clzll(high / low));
	uint64_t value = from + random_bits() % from;

	return MIN(value, high);
}

void random_bytes(uint8_t *to, size_t length)
{
	uint64_t word = random_bits();
	size_t at = 0;

	for (; at + sizeof(word) <= length; at += sizeof(word)) {
		memcpy(to + at, &word, sizeof(word));
		word = (word ^ word >> 29) * 0x9e3779b97f4a7c15 + 1;
	}
	memcpy(to + at, &word, length - at);
}

static void print_line(FILE *file, const char *format, va_list args)
{
	fprintf(file, "%" PRIu64 ".%09" PRIu64 " ", world.now / SECOND, world.now % SECOND);
	vfprintf(file, format, args);
	fputc('\n', file);
}

void trace_line(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print_line(stdout, format, args);
	va_end(args);
}

void fail(const char *format, ...)
{
	va_list args;

	fflush(stdout);
	va_start(args, format);
	print_line(stderr, format, args);
	va_end(args);
	fputs(epitaph, stderr);
	exit(1);
}

static void on_fatal_signal(int number)
{
	sys_write(STDERR_FILENO, epitaph, strlen(epitaph));
	raise(number);
}

void world_init(const char *program)
{
	static const int fatal[] = { SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGALRM };
	struct sigaction action = { .sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND };
	const char *tracing = getenv("SIM_TRACE");

	command = program;
	world.tracing = tracing && *tracing == '1';
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
		sigaction(fatal[i], &action, NULL);
}

void world_begin(uint64_t seed)
{
	world.seed = world.random = seed;
	world.random = random_bits();
	/* To the engine, time 0 means "not set". */
	world.now = SECOND;
	snprintf(epitaph, sizeof(epitaph),
		 "sim: seed %" PRIu64 " failed; to reproduce: SIM_TRACE=1 %s %" PRIu64 " 1\n", seed,
		 command, seed);
	alarm(SECONDS_PER_SEED);
}
