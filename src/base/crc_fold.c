/* Folds with 512-bit or 256-bit registers, four at a time. */
#include "base/crc_fold.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define WITH_256 __attribute__((target("avx2,pclmul,vpclmulqdq")))
#define WITH_512 __attribute__((target("avx512f,avx2,pclmul,vpclmulqdq")))
#define STEP __attribute__((always_inline)) static inline
#define PREFETCH_DISTANCE 1024

/* x^(n-32) and x^(n+32) modulo the polynomial, reflected and doubled. They move a value n bits on.
 */
#define BY_2048 0x1322d1430, 0x11542778a
#define BY_1024 0x14a7fe880, 0x1e88ef372
#define BY_512 0x1c6e41596, 0x154442bd4
#define BY_256 0x15a546366, 0x0f1da05aa
#define BY_128 X_96, 0x1751997d0
#define X_96 0x0ccaa009e
#define X_64 0x163cd6124
/* For Barrett's reduction: the polynomial, and x^64 divided by it. */
#define DIVISOR 0x1db710641
#define QUOTIENT 0x1f7011641

WITH_256 STEP __m256i take_256(const uint8_t *bytes, uint8_t *copy, size_t at)
{
	__m256i block = _mm256_loadu_si256((const void *)(bytes + at));

	if (copy)
		_mm256_storeu_si256((void *)(copy + at), block);
	return block;
}

WITH_256 STEP __m256i fold_256(__m256i sum, long long high, long long low, __m256i next)
{
	__m256i factors = _mm256_set_epi64x(high, low, high, low);

	return _mm256_clmulepi64_epi128(sum, factors, 0x00) ^
	       _mm256_clmulepi64_epi128(sum, factors, 0x11) ^ next;
}

/* The product of the low 64 bits. */
WITH_256 STEP __m128i times(__m128i value, long long factor)
{
	return _mm_clmulepi64_si128(value, _mm_set_epi64x(0, factor), 0x00);
}

/* Halves the sum down to 64 bits, and takes the remainder of those. */
WITH_256 STEP uint32_t finish(__m256i wide)
{
	__m128i word = _mm_set_epi64x(0, UINT32_MAX);
	__m128i sum = _mm256_castsi256_si128(
		fold_256(wide, BY_128, _mm256_permute2x128_si256(wide, wide, 1)));

	sum = times(sum, X_96) ^ _mm_srli_si128(sum, 8);
	sum = times(sum & word, X_64) ^ _mm_srli_si128(sum, 4);
	sum ^= times(times(sum & word, QUOTIENT) & word, DIVISOR);
	return ~(uint32_t)_mm_extract_epi32(sum, 1);
}

WITH_256 STEP size_t run_256(uint32_t *crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	__m256i a = take_256(bytes, copy, 0) ^ _mm256_set_epi64x(0, 0, 0, ~*crc);
	__m256i b = take_256(bytes, copy, 32), c = take_256(bytes, copy, 64);
	__m256i d = take_256(bytes, copy, 96);
	size_t at = 128;

	for (; at + 128 <= length; at += 128) {
		__builtin_prefetch(bytes + at + PREFETCH_DISTANCE);
		__builtin_prefetch(bytes + at + PREFETCH_DISTANCE + CACHE_LINE);
		a = fold_256(a, BY_1024, take_256(bytes, copy, at));
		b = fold_256(b, BY_1024, take_256(bytes, copy, at + 32));
		c = fold_256(c, BY_1024, take_256(bytes, copy, at + 64));
		d = fold_256(d, BY_1024, take_256(bytes, copy, at + 96));
	}
	*crc = finish(fold_256(fold_256(fold_256(a, BY_256, b), BY_256, c), BY_256, d));
	return at;
}

WITH_512 STEP __m512i take_512(const uint8_t *bytes, uint8_t *copy, size_t at)
{
	__m512i block = _mm512_loadu_si512(bytes + at);

	if (copy) {
		__builtin_prefetch(bytes + at + PREFETCH_DISTANCE);
		_mm512_storeu_si512(copy + at, block);
	}
	return block;
}

WITH_512 STEP __m512i fold_512(__m512i sum, long long high, long long low, __m512i next)
{
	__m512i factors = _mm512_set4_epi64(high, low, high, low);

	return _mm512_clmulepi64_epi128(sum, factors, 0x00) ^
	       _mm512_clmulepi64_epi128(sum, factors, 0x11) ^ next;
}

WITH_512 STEP size_t run_512(uint32_t *crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	__m512i a = take_512(bytes, copy, 0) ^ _mm512_set_epi64(0, 0, 0, 0, 0, 0, 0, ~*crc);
	size_t at = 64;

	if (length >= 256) {
		__m512i b = take_512(bytes, copy, 64), c = take_512(bytes, copy, 128);
		__m512i d = take_512(bytes, copy, 192);

		for (at = 256; at + 256 <= length; at += 256) {
			a = fold_512(a, BY_2048, take_512(bytes, copy, at));
			b = fold_512(b, BY_2048, take_512(bytes, copy, at + 64));
			c = fold_512(c, BY_2048, take_512(bytes, copy, at + 128));
			d = fold_512(d, BY_2048, take_512(bytes, copy, at + 192));
		}
		a = fold_512(fold_512(a, BY_1024, c), BY_512, fold_512(b, BY_1024, d));
	}
	for (; at + 64 <= length; at += 64)
		a = fold_512(a, BY_512, take_512(bytes, copy, at));
	*crc = finish(fold_256(_mm512_castsi512_si256(a), BY_256, _mm512_extracti64x4_epi64(a, 1)));
	return at;
}

/* Each has the loop twice, so that neither tests `copy` inside it. */
WITH_256 static size_t with_256(uint32_t *crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	return copy ? run_256(crc, bytes, length, copy) : run_256(crc, bytes, length, NULL);
}

WITH_512 static size_t with_512(uint32_t *crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	return copy ? run_512(crc, bytes, length, copy) : run_512(crc, bytes, length, NULL);
}

size_t crc_fold(uint32_t *crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	if (length < 64 || !__builtin_cpu_supports("vpclmulqdq") || !__builtin_cpu_supports("avx2"))
		return 0;
	if (__builtin_cpu_supports("avx512f"))
		return with_512(crc, bytes, length, copy);
	return length < 256 ? 0 : with_256(crc, bytes, length, copy);
}
#else
size_t crc_fold(uint32_t *crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	(void)crc, (void)bytes, (void)length, (void)copy;
	return 0;
}
#endif
