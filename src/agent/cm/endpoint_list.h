/* The rdma_cm ids of all clients, for `rdma resource show cm_id`. */
#pragma once

/* Answers a MESSAGE_LIST_IDS. Returns the memfd, or -1 with errno. */
int endpoints_list(void);
