/* `urnic fault crash`: a host of a lab loses its power. */
#pragma once
#include "base/base.h"

/* Cuts its links, and kills its programs. Returns false after a line on stderr. */
bool host_crash(uint32_t host);
