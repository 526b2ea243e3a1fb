/* Claims a peer's alarm, and writes to its pipe. */
#include "link/shm/alarms.h"

#include "link/shm/far_bell.h"

static struct shared_alarm *alarm_at(const struct far_alarms *far, uint8_t number)
{
	return &far->shared->alarms[number % LANE_ALARMS];
}

/* `word` is as it was read before the caller made sure of its completion. */
static uint32_t claim(struct far_alarms *far, uint8_t number, uint32_t word)
{
	struct shared_alarm *alarm = alarm_at(far, number);
	uint32_t claimed = word | ALARM_CLAIMED;

	if (!far_bell_reach(&far->bells[number % LANE_ALARMS], alarm))
		return 0;
	return __atomic_compare_exchange_n(&alarm->word, &word, claimed, false, __ATOMIC_SEQ_CST,
					   __ATOMIC_RELAXED)
		       ? claimed
		       : 0;
}

uint32_t alarms_claim(struct far_alarms *far, uint8_t number)
{
	uint32_t word = load_acquire(&alarm_at(far, number)->word);

	return alarm_state(word) == ALARM_ARMED ? claim(far, number, word) : 0;
}

bool alarms_ring(struct far_alarms *far, uint8_t number, uint32_t claimed)
{
	return far_bell_ring(
		&far->bells[number % LANE_ALARMS],
		(struct alarm_ring){ .name = alarm_name(far->lane_id, number), .claim = claimed });
}

bool alarms_is_armed(const struct far_alarms *far, uint8_t number)
{
	return alarm_state(load_acquire(&alarm_at(far, number)->word)) == ALARM_ARMED;
}

/*
 * The peer withdraws a promise before it completes the receive. So one that is read after the word
 * shows that this very arming has yet to see the message.
 */
enum fetcher alarms_ring_for(struct far_alarms *far, const struct arrival *arrival)
{
	uint8_t number = alarm_of_receiver(far, arrival->dest_qp);
	const struct shared_alarm *alarm = alarm_at(far, number);
	uint32_t word = load_acquire(&alarm->word);
	bool sure = load_acquire(&far->shared->promises[promise_place(arrival->dest_qp)]) ==
		    promise_made_sure(promise_of(arrival->dest_qp, number), arrival->src_qp,
				      arrival->psn);
	bool fires = alarm_state(word) == ALARM_ARMED ||
		     (alarm_state(word) == ALARM_SOLICITED && arrival->solicited);

	if (alarm_state(word) == ALARM_CLAIMED)
		return FETCHER_RUNG;
	if (alarm_state(word) == ALARM_IDLE && load_relaxed(&far->shared->awake))
		return FETCHER_AWAKE;
	if (!fires || !sure)
		return FETCHER_THREAD;

	uint32_t claimed = claim(far, number, word);

	return claimed && alarms_ring(far, number, claimed) ? FETCHER_RUNG : FETCHER_THREAD;
}

void alarms_close(struct far_alarms *far)
{
	for (int i = 0; i < LANE_ALARMS; i++)
		far_bell_close(&far->bells[i]);
}
