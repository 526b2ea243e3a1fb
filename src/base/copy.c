/* Copies for payloads: with wide stores, past the cache, or with the last bytes last. */
#include "base/copy.h"

#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>

#define BULK_MIN 2048
#define PREFETCH_DISTANCE 1024

/*
 * libc copies these sizes with `rep movsb`, which reaches half the speed of this loop when the
 * lines belong to another core.
 */
__attribute__((target("avx2"))) static void copy_lines(char *to, const char *from, size_t length,
						       bool streaming)
{
	for (size_t at = 0; at < length; at += CACHE_LINE) {
		__m256i low = _mm256_loadu_si256((const void *)(from + at));
		__m256i high = _mm256_loadu_si256((const void *)(from + at + 32));

		__builtin_prefetch(from + at + PREFETCH_DISTANCE);
		if (streaming) {
			_mm256_stream_si256((void *)(to + at), low);
			_mm256_stream_si256((void *)(to + at + 32), high);
		} else {
			_mm256_store_si256((void *)(to + at), low);
			_mm256_store_si256((void *)(to + at + 32), high);
		}
	}
	if (streaming)
		_mm_sfence();
}

static void copy_body(char *to, const char *from, size_t length, bool streaming)
{
	if (length == sizeof(uint64_t)) {
		memcpy(to, from, sizeof(uint64_t));
		return;
	}
	if (length < BULK_MIN || !__builtin_cpu_supports("avx2")) {
		memcpy(to, from, length);
		return;
	}

	size_t head = -(uintptr_t)to % CACHE_LINE;
	size_t end = head + (length - head) / CACHE_LINE * CACHE_LINE;

	memcpy(to, from, head);
	copy_lines(to + head, from + head, end - head, streaming);
	memcpy(to + end, from + end, length - end);
}
#else
static void copy_body(char *to, const char *from, size_t length, bool streaming)
{
	(void)streaming;
	memcpy(to, from, length);
}
#endif

static void copy_unordered(char *to, const char *from, size_t length, enum copy_mode mode)
{
	if (mode & COPY_WARM)
		memcpy(to, from, length);
	else
		copy_body(to, from, length, mode & COPY_STREAMING);
}

/*
 * One store shows all at once, unless it spans two cache lines. Otherwise the bytes go in order, in
 * the widest aligned pieces, so that no aligned word is torn.
 */
static void copy_tail(char *to, const char *from, size_t length)
{
	if (likely(length == COPY_TAIL && (uintptr_t)to % CACHE_LINE <= CACHE_LINE - COPY_TAIL)) {
		memcpy(to, from, COPY_TAIL);
		return;
	}
	for (size_t at = 0, size; at < length; at += size) {
		uintptr_t address = (uintptr_t)to + at;

		size = address % 4 == 0 && length - at >= 4   ? 4
		       : address % 2 == 0 && length - at >= 2 ? 2
							      : 1;
		if (size == 4)
			memcpy(to + at, from + at, 4);
		else if (size == 2)
			memcpy(to + at, from + at, 2);
		else
			to[at] = from[at];
		__atomic_thread_fence(__ATOMIC_RELEASE);
	}
}

void copy_bytes(void *to, const void *from, size_t length, enum copy_mode mode)
{
	if (!(mode & COPY_ORDERED)) {
		copy_unordered(to, from, length, mode);
		return;
	}

	size_t body = length - MIN(length, COPY_TAIL);

	if (body)
		copy_unordered(to, from, body, mode);
	/* arm64 shows stores in any order: first the body, then the tail, then the next message. */
	__atomic_thread_fence(__ATOMIC_RELEASE);
	copy_tail((char *)to + body, (const char *)from + body, length - body);
	__atomic_thread_fence(__ATOMIC_RELEASE);
}
