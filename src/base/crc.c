/* CRC-32 by tables for a few words, by carry-less multiplication where that wins, or by ISA-L. */
#include "base/crc.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <pthread.h>
#include <string.h>

uint32_t crc_multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a & CRC_ONE ? b : 0;
		b = b >> 1 ^ (b & 1 ? CRC_POLYNOMIAL : 0);
	}
	return product;
}

uint32_t crc_power(uint32_t base, size_t exponent)
{
	uint32_t result = CRC_ONE;

	for (; exponent; exponent >>= 1, base = crc_multiply(base, base))
		if (exponent & 1)
			result = crc_multiply(result, base);
	return result;
}

/* For a few words, tables are quicker than any call. */
#define SHORT_MAX 64

static uint32_t tables[4][256];
static bool have_tables;

static void make_tables(void)
{
	for (uint32_t place = 0; place < 4; place++)
		for (uint32_t byte = 0; byte < 256; byte++)
			tables[place][byte] = crc_multiply(byte << 8 * place, CRC_POLYNOMIAL);
	store_release(&have_tables, true);
}

static inline uint32_t extend_words(uint32_t crc, const uint8_t *bytes, size_t length)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (unlikely(!load_acquire(&have_tables)))
		pthread_once(&once, make_tables);
	crc = ~crc;
	for (size_t at = 0; at < length; at += 4) {
		uint32_t word;

		memcpy(&word, bytes + at, 4);
		word = le32toh(word) ^ crc;
		crc = (tables[0][word & 0xff] ^ tables[1][word >> 8 & 0xff]) ^
		      (tables[2][word >> 16 & 0xff] ^ tables[3][word >> 24]);
	}
	return ~crc;
}

static inline uint32_t extend_plainly(uint32_t crc, const uint8_t *bytes, size_t length,
				      uint8_t *copy)
{
	/* From the copy, which the program cannot change under us. */
	if (copy)
		bytes = memcpy(copy, bytes, length);
	return length <= SHORT_MAX && length % 4 == 0 ? extend_words(crc, bytes, length)
						      : crc32_gzip_refl(crc, bytes, length);
}

#if defined(__x86_64__)
#include <immintrin.h>

/*
 * ISA-L multiplies 128 bits at a time unless it finds AVX-512. Processors that have only the
 * 256-bit form go twice as fast with it, and can copy for free meanwhile.
 */
#define WIDE __attribute__((target("avx2,pclmul,vpclmulqdq"), always_inline)) static inline
#define STRIDE 128
#define WIDE_MIN (2 * STRIDE)

/* x^(n+32) and x^(n-32) modulo the polynomial, reflected and doubled: they move a value n bits on.
 */
#define FOLD_1024 0x14a7fe880, 0x1e88ef372
#define FOLD_256 0x15a546366, 0x0f1da05aa
#define FOLD_128 0x0ccaa009e, 0x1751997d0

WIDE __m256i take(const uint8_t *bytes, uint8_t *copy, size_t at)
{
	__m256i block = _mm256_loadu_si256((const void *)(bytes + at));

	if (copy)
		_mm256_storeu_si256((void *)(copy + at), block);
	return block;
}

WIDE __m256i fold(__m256i sum, long long high, long long low, __m256i next)
{
	__m256i factors = _mm256_set_epi64x(high, low, high, low);

	return _mm256_clmulepi64_epi128(sum, factors, 0x00) ^
	       _mm256_clmulepi64_epi128(sum, factors, 0x11) ^ next;
}

WIDE uint32_t fold_all(uint32_t crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	__m256i a = take(bytes, copy, 0) ^ _mm256_set_epi64x(0, 0, 0, ~crc),
		b = take(bytes, copy, 32);
	__m256i c = take(bytes, copy, 64), d = take(bytes, copy, 96);
	uint8_t rest[16 + STRIDE];
	size_t at = STRIDE;

	for (; at + STRIDE <= length; at += STRIDE) {
		__builtin_prefetch(bytes + at + 8 * STRIDE);
		__builtin_prefetch(bytes + at + 8 * STRIDE + CACHE_LINE);
		a = fold(a, FOLD_1024, take(bytes, copy, at));
		b = fold(b, FOLD_1024, take(bytes, copy, at + 32));
		c = fold(c, FOLD_1024, take(bytes, copy, at + 64));
		d = fold(d, FOLD_1024, take(bytes, copy, at + 96));
	}
	d = fold(fold(fold(a, FOLD_256, b), FOLD_256, c), FOLD_256, d);
	d = fold(d, FOLD_128, _mm256_permute2x128_si256(d, d, 1));

	/* What is left has the same CRC as the whole. */
	_mm_storeu_si128((void *)rest, _mm256_castsi256_si128(d));
	if (at < length)
		memcpy(rest + 16, bytes + at, length - at);
	if (at < length && copy)
		memcpy(copy + at, rest + 16, length - at);
	return extend_plainly(UINT32_MAX, rest, 16 + length - at, NULL);
}

__attribute__((target("avx2,pclmul,vpclmulqdq"))) static uint32_t
extend_wide(uint32_t crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	return copy ? fold_all(crc, bytes, length, copy) : fold_all(crc, bytes, length, NULL);
}

uint32_t crc_extend(uint32_t crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	if (length >= WIDE_MIN && __builtin_cpu_supports("vpclmulqdq") &&
	    __builtin_cpu_supports("avx2") && !__builtin_cpu_supports("avx512vl"))
		return extend_wide(crc, bytes, length, copy);
	return extend_plainly(crc, bytes, length, copy);
}
#else
uint32_t crc_extend(uint32_t crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	return extend_plainly(crc, bytes, length, copy);
}
#endif
