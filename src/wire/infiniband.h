/* A whole InfiniBand packet, from its LRH to its VCRC, as a capture shows it. */
#pragma once

#include "wire/transport.h"

#define VCRC_SIZE 2

/* The route has both LIDs. Returns the size. */
size_t infiniband_build(uint8_t *bytes, const struct packet *packet);
