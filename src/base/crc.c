/* CRC-32 by tables for a few words, by carry-less multiplication where that wins, or by ISA-L. */
#include "base/crc.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <pthread.h>
#include <string.h>

#include "base/crc_fold.h"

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

static inline uint32_t extend_by_tables(uint32_t crc, const uint8_t *bytes, size_t length)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (unlikely(!load_acquire(&have_tables)))
		pthread_once(&once, make_tables);
	crc = ~crc;
	for (; length >= 4; bytes += 4, length -= 4) {
		uint32_t word;

		memcpy(&word, bytes, 4);
		word = le32toh(word) ^ crc;
		crc = (tables[0][word & 0xff] ^ tables[1][word >> 8 & 0xff]) ^
		      (tables[2][word >> 16 & 0xff] ^ tables[3][word >> 24]);
	}
	for (size_t at = 0; at < length; at++)
		crc = crc >> 8 ^ tables[3][(crc ^ bytes[at]) & 0xff];
	return ~crc;
}

static NOINLINE uint32_t extend_long(uint32_t crc, const uint8_t *bytes, size_t length,
				     uint8_t *copy)
{
	size_t done = crc_fold(&crc, bytes, length, copy);

	if (done == length)
		return crc;
	bytes += done;
	length -= done;
	/* From the copy, which the program cannot change under us. */
	if (copy)
		bytes = memcpy(copy + done, bytes, length);
	return length <= SHORT_MAX ? extend_by_tables(crc, bytes, length)
				   : crc32_gzip_refl(crc, bytes, length);
}

uint32_t crc_extend(uint32_t crc, const uint8_t *bytes, size_t length, uint8_t *copy)
{
	if (length < SHORT_MAX && !copy)
		return extend_by_tables(crc, bytes, length);
	return extend_long(crc, bytes, length, copy);
}
