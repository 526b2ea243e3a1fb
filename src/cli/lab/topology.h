/* From --topology and --lossless to the fabrics of a lab's rails. */
#pragma once

#include "fabric/model.h"

/*
 * Builds the fabric that the text names, or for NULL a flat one. `hosts` is 0 if the user has not
 * said how many, and is then set. Returns NULL after a line on stderr.
 */
struct fabric *topology_read(const char *text, uint32_t *hosts);

/* Makes the other classes lossy. Returns false after a line on stderr. */
bool topology_choose_lossless(struct fabric *fabric, const char *text, bool infiniband);

/* Gives each rail of the new lab such a fabric. */
void topology_install(const struct fabric *fabric, bool infiniband);
