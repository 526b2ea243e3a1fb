/* Small definitions that every file may use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define COLD __attribute__((cold, noinline))
/* A hot function takes in all that it calls, but for what is marked as off its usual way. */
#define FLATTEN __attribute__((flatten))
#define NOINLINE __attribute__((noinline))
#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define EXPORT __attribute__((visibility("default")))
/* The library is preloaded, so its thread variables need no call into the loader. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

#define CACHE_LINE 64
/* Two lines, because processors fetch lines in pairs. */
#define OWN_LINE __attribute__((aligned(2 * CACHE_LINE)))

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)

#define load_relaxed(pointer) __atomic_load_n(pointer, __ATOMIC_RELAXED)
#define load_acquire(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define store_relaxed(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_RELAXED)
#define store_release(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_RELEASE)
#define atomic_swap(pointer, value) __atomic_exchange_n(pointer, value, __ATOMIC_SEQ_CST)
#define store_fenced(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_SEQ_CST)
#define atomic_add(pointer, value) __atomic_add_fetch(pointer, value, __ATOMIC_SEQ_CST)
#define atomic_or(pointer, value) __atomic_fetch_or(pointer, value, __ATOMIC_SEQ_CST)
#define atomic_and(pointer, value) __atomic_fetch_and(pointer, value, __ATOMIC_SEQ_CST)
#define full_fence() __atomic_thread_fence(__ATOMIC_SEQ_CST)

/* Makes *most at least `value`. */
static inline void atomic_raise(uint32_t *most, uint32_t value)
{
	for (uint32_t seen = load_relaxed(most);
	     seen < value && !__atomic_compare_exchange_n(most, &seen, value, false,
							  __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);)
		;
}

/* Nanoseconds, on the monotonic clock unless a name says otherwise. */
typedef uint64_t nanos;
#define MICROSECOND ((nanos)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/* `unit` is a power of two. */
static inline size_t align_up(size_t value, size_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

static inline uint32_t round_up_pow2(uint32_t value)
{
	return value <= 1 ? 1 : 1U << (32 - __builtin_clz(value - 1));
}

/* Compares counters that wrap. */
static inline bool before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* Advances a small generator whose whole state is its seed (SplitMix64). Not for secrets. */
static inline uint64_t next_random(uint64_t *state)
{
	uint64_t z = *state += 0x9e3779b97f4a7c15;

	z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
	z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
	return z ^ (z >> 31);
}

static inline void prefetch_for_writing(const void *line)
{
#if defined(__x86_64__)
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/* For a size that the compiler knows. */
static inline void prefetch_range(const void *start, size_t size)
{
#pragma GCC unroll 8
	for (size_t at = 0; at < size; at += CACHE_LINE)
		__builtin_prefetch((const char *)start + at);
	__builtin_prefetch((const char *)start + size - 1);
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}
