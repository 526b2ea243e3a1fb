/* `urnic fault list`. */
#pragma once
#include <stdbool.h>

/* Prints each fault that is in force. Returns false after a line on stderr. */
bool faults_list(bool json);
