/* Indirect keys at both ends of an RC connection. The requester lays its own out anew as it goes.
 */
#pragma once

void layouts_simulate(void);
