/* The receiving side of raw packet QPs: the rules that give each frame to a QP. */
#pragma once
#include "engine/state.h"
#include "wire/rss.h"

/* How an RSS QP spreads its frames. It never changes. */
struct rss {
	uint8_t secret[RSS_KEY_SIZE];
	uint32_t fields; /* IBV_RX_HASH_ flags */
	uint32_t size;	 /* of `queues`, a power of two */
	struct qp *const *queues;
};

/* What the rules that name it have matched. Atomic. */
struct flow_totals {
	uint64_t packets, bytes;
};

/* On engine.rules, in the order in which they are tried. */
struct steering_rule {
	struct list node;
	struct qp *qp;
	uint8_t type;	/* enum ibv_flow_attr_type */
	bool passes_on; /* later rules see the frame too */
	bool drops;
	uint16_t priority;
	uint32_t tag;		    /* for its frames' completions */
	struct flow_totals *totals; /* may be NULL */
	struct flow_key value, mask;
};

void steering_add(struct engine *engine, struct steering_rule *rule);
void steering_receive(struct engine *engine, const struct packet *packet);
