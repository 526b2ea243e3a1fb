/* What a card does for the frames of a raw packet QP: checksums and segmentation. */
#pragma once
#include "wire/flow.h"

/* Fills in IPv4's checksum, and TCP's or UDP's. Leaves any other frame alone. */
void offload_checksum(uint8_t *bytes, size_t size);

/* Whether the frame is TCP or UDP, and all of its checksums hold. */
bool offload_verify(const uint8_t *bytes, size_t size);

/* The size of a TCP or UDP frame's headers, or 0 for any other frame. */
uint32_t offload_header_size(const uint8_t *bytes, size_t size);

/*
 * Writes the segment whose payload starts at `offset`, a multiple of `mss`. `whole` has headers,
 * whose lengths and checksums are ignored. Returns the segment's size.
 */
size_t offload_segment(uint8_t *segment, const uint8_t *whole, size_t size, uint32_t offset,
		       uint32_t mss);

/* The same for the datagrams of a UD QP, which hold IP over InfiniBand. */
void ipoib_checksum(uint8_t *bytes, size_t size);
/* False for IPv6 too, since IBV_WC_IP_CSUM_OK is defined for IPv4 alone. */
bool ipoib_verify(const uint8_t *bytes, size_t size);

/*
 * `segment` has the message's headers, and then its payload from `offset` on, where `left` bytes
 * remain. Gives it lengths and checksums of its own. Returns false unless it is TCP or UDP.
 */
bool ipoib_fit_segment(uint8_t *segment, uint32_t header_size, uint32_t offset, uint32_t left,
		       uint32_t mss);
