/* Holding verbs to the device's limits, which are urnic's own or those of --card. */
#pragma once

#include <infiniband/verbs.h>

#include "abi/settings.h"

/* Each returns 0 or an errno. A refusal's explanation begins with `verb`, and says whose limit it
 * is. */

/* EINVAL if `value`, which the program knows as `name`, exceeds the limit. */
int check_limit(const char *verb, const char *name, uint64_t value, enum limit limit);

/* Always EOPNOTSUPP. `feature` is as in "SRQs". */
int refuse_lacking(const char *verb, const char *feature, enum limit limit);

/* EOPNOTSUPP if the limit is 0. */
static inline int check_feature(const char *verb, const char *feature, enum limit limit)
{
	return device_limit(limit) ? 0 : refuse_lacking(verb, feature, limit);
}

/* EOPNOTSUPP without --raw, or on a card that has no raw packet QPs. */
int check_raw_qps(const char *verb);

/* A new QP's type, and the sizes of its queues. */
int check_qp_limits(const struct ibv_qp_init_attr_ex *attr);

/* A time as the card's clock counts it. */
static inline uint64_t device_ticks(nanos time)
{
	uint64_t khz = settings_get()->model.clock_khz;

	return khz ? time / MILLISECOND * khz + time % MILLISECOND * khz / MILLISECOND : time;
}

/* The operations that the device lacks, with a bit for each enum wqe_op. */
uint16_t lacking_ops(void);
