/* Ethernet's CRC-32. Polynomials are reflected, as in its register: the top bit is x^0. */
#pragma once

#include "base/base.h"

#define CRC_POLYNOMIAL 0xedb88320U
#define CRC_ONE 0x80000000U

/* Extends `crc`, which is 0 at the start. Also copies the bytes to `copy`, unless that is NULL. */
uint32_t crc_extend(uint32_t crc, const uint8_t *bytes, size_t length, uint8_t *copy);

/* A CRC that is computed piece by piece. */
struct running_crc {
	uint32_t value;
	uint32_t length; /* of all that `value` covers so far, in bytes */
};

/* Modulo the polynomial. */
uint32_t crc_multiply(uint32_t a, uint32_t b);
uint32_t crc_power(uint32_t base, size_t exponent);
