/* What a card may do, and urnic does only under --hostile. docs/races.md has the rule for each. */
#pragma once

#include "base/base.h"

/* X(constant, name) */
/* clang-format off */
#define FOR_EACH_LIBERTY(X) \
	X(LATE_READ, "late-read") X(LATE_COMPLETION, "late-completion") X(QP_ORDER, "qp-order") \
	X(READ_ORDER, "read-order") X(BYTE_ORDER, "byte-order") X(RELAXED, "relaxed") \
	X(JUNK, "junk") X(ATOMICS, "atomics") X(QP_NUMBER, "qp-number") \
	X(PAGE_FAULT, "page-fault") X(GPU_ORDER, "gpu-order") X(GPU_FLUSH, "gpu-flush")

enum liberty {
#define X(constant, name) LIBERTY_##constant,
	FOR_EACH_LIBERTY(X)
#undef X
	LIBERTIES,
};
/* clang-format on */

/* A program may also flush by a call to CUDA, which urnic cannot see. So gpu-flush must be named.
 */
#define ALL_LIBERTIES ((1U << LIBERTY_GPU_FLUSH) - 1)

struct hostility {
	uint32_t liberties; /* a bit for each that is taken; 0 without --hostile */
	bool has_seed;	    /* the user gave one */
	uint64_t seed;	    /* the same seed makes the same choices */
};

static inline bool takes_liberty(const struct hostility *hostility, enum liberty liberty)
{
	return hostility->liberties >> liberty & 1;
}
