/* The model: what each request must do, and the only excuses for not doing it. */
#pragma once

#include "hosts.h"

/* A receive's wr_id is this plus its place in `receives`. A send's is its number. */
#define RECEIVE_ID (1ULL << 32)

/* What an atomic makes of `old`. */
uint64_t model_atomic(uint64_t old, enum wqe_op op, const struct send_wqe *wqe);

void model_posted(struct end *end, struct request *request);
/* A packet is about to reach the end. */
void model_packet(struct end *end, const struct packet *packet);
/* `notified` says that it raised an event, on a CQ that is armed for solicited completions. */
void model_completion(struct end *end, const struct ibv_wc *wc, bool notified);
void model_event(struct end *end, enum ibv_event_type event);

/* When the work is done and the network is empty. */
void model_check_work(struct end *end);
/* When the connections are gone too. */
void model_check_end(struct end *end);
