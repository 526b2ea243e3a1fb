/*
 * An alarm lets a sender in another process raise a CQ's event itself, as a card would. The program
 * is then woken once, and no thread of ours has to wake first.
 *
 * The CQ keeps its state of arming in the alarm's word. A sender whose packet will complete there
 * claims that word, and then writes a ring to the pipe that is the channel's descriptor. That ring
 * is the event, so the descriptor is never readable without one. Whoever takes the event runs the
 * lane, and the completion that this brings finds the word claimed, and raises no second event.
 */
#pragma once

#include "base/base.h"

/* A lane's alarms have the numbers from 1 to this less 1. */
#define LANE_ALARMS 64

/* Whom a completion concerns, if not an alarm. */
#define WAKE_THREAD 0	      /* the progress thread must come for it */
#define WAKE_NOBODY UINT8_MAX /* it can wait until the program polls */

/* The low bits of an alarm's word. The first three are those of enum cq_arm. */
enum alarm_state {
	ALARM_IDLE,
	ALARM_SOLICITED,
	ALARM_ARMED,
	ALARM_CLAIMED,
};
#define ALARM_STATE 3U
/* The other bits count the armings, so that a slow sender cannot claim a later one. */
#define ALARM_ROUND 4U

/* In shared memory. A sender changes only `word`, from armed to claimed. */
struct shared_alarm {
	uint32_t word;
	int32_t pid, fd; /* of the channel's pipe */
	uint32_t inode;	 /* of that pipe; 0 if it may not be rung */
};

/* The owner's side, in its lane. */
struct alarm {
	struct shared_alarm *shared; /* atomic: a lane that ends points it elsewhere */
	uint32_t name;		     /* see alarm_name() */
	uint32_t owed;	 /* a claim that has ended before its ring was read, or 0; atomic */
	uint32_t heard;	 /* the last claim whose ring was read; atomic */
	uint32_t *rings; /* counts those for the whole lane; atomic */
};

static inline uint32_t alarm_name(uint32_t lane_id, uint8_t number)
{
	return lane_id << 8 | number;
}

/* What a sender writes to the pipe. The owner's own rings have no name. */
struct alarm_ring {
	uint32_t name;
	uint32_t claim; /* the word as the sender has left it */
};

static inline enum alarm_state alarm_state(uint32_t word)
{
	return word & ALARM_STATE;
}

static inline uint32_t alarm_word(const struct alarm *alarm)
{
	return load_acquire(&load_relaxed(&alarm->shared)->word);
}

/* Whether a sender has claimed it, and no completion has come since. */
static inline bool alarm_is_claimed(const struct alarm *alarm)
{
	return alarm_state(alarm_word(alarm)) == ALARM_CLAIMED;
}

/* Whether a completion has raised no event, because of a ring that has yet to be read. */
static inline bool alarm_is_owed(const struct alarm *alarm)
{
	uint32_t owed = load_relaxed(&alarm->owed);

	return owed && owed != load_relaxed(&alarm->heard);
}

/* For the owner, under its CQ's push lock. Returns the word as it was. */
static inline uint32_t alarm_set(struct alarm *alarm, enum alarm_state state)
{
	uint32_t round = alarm_word(alarm) & -ALARM_ROUND;
	uint32_t old =
		atomic_swap(&load_relaxed(&alarm->shared)->word, (round + ALARM_ROUND) | state);

	if (alarm_state(old) == ALARM_CLAIMED)
		store_relaxed(&alarm->owed, old == load_relaxed(&alarm->heard) ? 0 : old);
	return old;
}

/* The owner has read a ring. */
static inline void alarm_hear(struct alarm *alarm, uint32_t claim)
{
	store_relaxed(&alarm->heard, claim);
	__atomic_compare_exchange_n(&alarm->owed, &claim, 0, false, __ATOMIC_SEQ_CST,
				    __ATOMIC_RELAXED);
	atomic_add(alarm->rings, 1);
}
