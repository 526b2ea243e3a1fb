/* Requests between two parties whose memory is partly a GPU's, behind a small and slow bus. */
#pragma once

void gpus_simulate(void);
