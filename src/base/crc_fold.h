/*
 * The bulk of a CRC by wide carry-less multiplication, which can copy for free meanwhile. ISA-L
 * does not copy, has no 256-bit form, and its 512-bit one leaves the vector registers in a state
 * that makes all SSE code after it several times slower.
 */
#pragma once

#include "base/base.h"

/*
 * Extends `crc` over the first bytes, and copies them unless `copy` is NULL. Returns how many it
 * took: 0 on a processor that cannot.
 */
size_t crc_fold(uint32_t *crc, const uint8_t *bytes, size_t length, uint8_t *copy);
