/* The receiving side of raw packet QPs: the rules that give each frame to a QP. */
#pragma once
#include "engine/state.h"
#include "wire/flow.h"

/* On engine.rules, in the order in which they are tried. */
struct steering_rule {
	struct list node;
	struct qp *qp;
	uint8_t type;	/* enum ibv_flow_attr_type */
	bool passes_on; /* later rules see the frame too */
	bool drops;
	uint16_t priority;
	struct flow_key value, mask;
};

void steering_add(struct engine *engine, struct steering_rule *rule);
void steering_receive(struct engine *engine, const struct packet *packet);
