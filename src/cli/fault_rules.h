/* `urnic fault rules` and `urnic fault reset`. Each returns an exit status. */
#pragma once
#include <sys/types.h>

#include "base/base.h"

/* `words` are the rules, or "off". With `host` or `pid` not 0, they are only for that one. */
int faults_set_rules(char **words, uint32_t host, pid_t pid);

/* Ends all that `urnic fault` has caused, as far as it can be undone. */
int faults_reset(void);
