/* From --topology to the fabrics of a lab's rails. */
#pragma once

#include "fabric/model.h"

/*
 * Builds the fabric that the text names, for `hosts` hosts. Returns NULL after a line on stderr.
 */
struct fabric *topology_read(const char *text, uint32_t hosts);

/* Gives each rail of the new lab such a fabric. Returns false with errno. */
bool topology_install(const struct fabric *fabric, bool infiniband);
