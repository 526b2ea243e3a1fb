/* DC: three initiators send to two targets, which have fewer responders than that. */
#pragma once

void dc_simulate(void);
