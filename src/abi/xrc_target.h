/*
 * An XRC receive QP, which the specification calls a target. It belongs to no process: it is this
 * record in the shared state. The process whose SRQ a request names executes that request, and
 * moves the record on. So the QP outlives its creator, and no process waits for another.
 */
#pragma once

#include <infiniband/verbs.h>

#include "wire/route.h"

/* What changes with each packet. It is replaced whole, by compare-and-swap. */
union xrc_progress {
	uint64_t word;
	struct {
		uint64_t psn : 24;  /* expected next */
		uint64_t msn : 24;  /* counts the messages that are executed */
		uint64_t state : 3; /* enum ibv_qp_state */
		uint64_t life : 13; /* changes at each RESET, and when the record is given up */
	};
};

struct xrc_settings {
	struct ibv_qp_attr attr;
	struct route route;
};

struct xrc_target {
	uint64_t progress; /* union xrc_progress */
	uint32_t domain;   /* its number; 0 while the record is free. Written by the agent. */
	uint32_t events;   /* a bit for each enum ibv_event_type that this life has had */
	/* Picks one of `settings`. A writer fills in the other first, so it may die at any point.
	 */
	uint32_t version;
	struct xrc_settings settings[2];
};

static inline union xrc_progress xrc_progress(const struct xrc_target *target)
{
	return (union xrc_progress){ load_acquire(&target->progress) };
}

/* Returns false, with the present value in `seen`, if the record no longer has `seen`. */
static inline bool xrc_advance(struct xrc_target *target, union xrc_progress *seen,
			       union xrc_progress next)
{
	return __atomic_compare_exchange_n(&target->progress, &seen->word, next.word, false,
					   __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE);
}

/* Moves it to ERR. Returns false if it is there already, or has begun another life. */
static inline bool xrc_fail(struct xrc_target *target, uint32_t life)
{
	union xrc_progress seen = xrc_progress(target), next;

	do {
		if (seen.life != life || seen.state == IBV_QPS_ERR)
			return false;
		next = seen;
		next.state = IBV_QPS_ERR;
	} while (!xrc_advance(target, &seen, next));
	return true;
}

/* Returns their version. */
static inline uint32_t xrc_read_settings(const struct xrc_target *target,
					 struct xrc_settings *settings)
{
	uint32_t version;

	do {
		version = load_acquire(&target->version);
		*settings = target->settings[version % 2];
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
	} while (version != load_relaxed(&target->version));
	return version;
}

static inline void xrc_write_settings(struct xrc_target *target,
				      const struct xrc_settings *settings)
{
	uint32_t version = load_acquire(&target->version) + 1;

	target->settings[version % 2] = *settings;
	store_release(&target->version, version);
}

/* Begins a new life, in RESET. */
static inline void xrc_reset(struct xrc_target *target)
{
	union xrc_progress seen = xrc_progress(target);

	while (!xrc_advance(target, &seen,
			    (union xrc_progress){ .life = (seen.life + 1U) & 0x1fff }))
		;
	store_fenced(&target->events, 0);
	xrc_write_settings(target, &(struct xrc_settings){ 0 });
}
