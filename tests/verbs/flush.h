/* ibv_wr_flush(), which is newer than the headers that we build with. */
#pragma once

#include <infiniband/verbs.h>
#include <stddef.h>
#include <string.h>

#define WITH_FLUSH (1 << 11)
#define WC_FLUSH 8
#define ACCESS_GLOBAL (1 << 8)
#define ACCESS_PERSISTENT (1 << 9)

enum {
	GLOBAL = 1,
	PERSISTENT = 2
};
enum {
	RANGE,
	WHOLE_REGION
};

static inline void wr_flush(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t va, size_t length,
			    uint8_t type, uint8_t level)
{
	void (*flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

	memcpy(&flush, (char *)qp + offsetof(struct ibv_qp_ex, wr_atomic_write) + sizeof(flush),
	       sizeof(flush));
	flush(qp, rkey, va, length, type, level);
}
