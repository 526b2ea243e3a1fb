/* Holding verbs to the device's limits, which are urnic's own or those of --card. */
#pragma once

#include <infiniband/verbs.h>

#include "abi/settings.h"
#include "base/log.h"

/* Explains a refusal by a function that returns a pointer. */
#define refuse_null(err, ...) null_with(refuse(err, __VA_ARGS__))

/*
 * A mistake() after which a card hangs or the program's memory is corrupt. It is reported by
 * --check even together with --strict.
 */
#define misuse(result, ...) \
	(checking ? forgiven(__VA_ARGS__) : explain(__VA_ARGS__), strict ? (result) : 0)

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

/* EOPNOTSUPP on a card that has no XRC. */
int check_xrc(const char *verb);

/* A time as the card's clock counts it. */
static inline uint64_t device_ticks(nanos time)
{
	uint64_t khz = settings_get()->model.clock_khz;

	return khz ? time / MILLISECOND * khz + time % MILLISECOND * khz / MILLISECOND : time;
}
