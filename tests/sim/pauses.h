/* ACKs are lost, and one end pauses. What was executed must still complete. */
#pragma once

void pauses_simulate(void);
