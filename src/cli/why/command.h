/* The report of `urnic why`, which --timeout prints too. */
#pragma once
#include <stdbool.h>

/* Watches the instance or the lab for up to a few seconds. Returns the command's exit status. */
int why_report(bool json);
