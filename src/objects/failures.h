/* Verbs that fail because --fault asks them to. */
#pragma once
#include "base/log.h"
#include "fault/rules.h"

/* Set at the first ibv_open_device(), if there is such a rule. */
extern bool failing_verbs;

void failures_init(void);
int failure_throw(enum fault_target verb) __attribute__((cold));

/* The errno with which this call is to fail, or 0. */
static inline int injected_failure(enum fault_target verb)
{
	return unlikely(load_relaxed(&failing_verbs)) ? failure_throw(verb) : 0;
}
