/*
 * Allowances for other programs' races. Each of these programs has a bug that a card hides by being
 * slow in the right place, so urnic waits there too. A correct program needs none of them.
 */
#pragma once

#include "base/base.h"

/* The switch for all. Build with -DALLOW_RACES=0 to see which programs rely on them. */
#if !defined(ALLOW_RACES)
#define ALLOW_RACES 1
#endif

#define ALLOWANCE(duration) (ALLOW_RACES ? (duration) : 0)

/*
 * perftest and libfabric tell their peer to connect, and only then listen. A request that finds no
 * listener waits this long for one before it is rejected, unless an end has --strict. See
 * agent/cm/early.c.
 */
#define LATE_LISTENER_ALLOWANCE ALLOWANCE(100 * MILLISECOND)

/*
 * rping closes its channel while its event thread is on the way back to wait there, and fails if
 * the close comes first. The close waits this long for that thread. See devfs/late_readers.c.
 */
#define RETURNING_READER_ALLOWANCE ALLOWANCE(20 * MILLISECOND)

/*
 * rping polls a blocking channel and then reads it, so it waits for ever if the event that woke it
 * is withdrawn in between. Destroying an id that has unread events waits this long for the read.
 * See devfs/late_readers.c.
 */
#define POLLING_READER_ALLOWANCE ALLOWANCE(100 * MILLISECOND)

/*
 * Two allowances are not waits. For a fence, UCX 1.16 and later READ 8 bytes at address 0 with a
 * key that their mlx5 driver would have made. On any other device they send their mark for "no
 * key". The responder answers that READ with zeros, unless it has --strict. No region ever has this
 * key.
 */
#define UCX_FENCE_RKEY 0xff
#define UCX_FENCE_LENGTH 8
/*
 * On DC without DevX, that key loses its mark, and has a byte of the peer's process id in these
 * bits. mlx5/entry.c gives it the mark back. No region has such a key either.
 */
#define UCX_DC_FENCE_BITS 0xff00U

/*
 * Where a program is linked with both UCX and libfabric, as MPICH may be, UCX's hooks hide free()
 * from libfabric's cache of regions. That then uses a region's old pages. Such a program gets no
 * cache, unless it has --strict or has set this variable. See shim/libfabric.c.
 */
#define LIBFABRIC_MONITOR_VARIABLE "FI_MR_CACHE_MONITOR"
