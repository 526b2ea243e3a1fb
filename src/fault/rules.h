/* The rules of --fault, and their text. docs/faults.md describes the forms. */
#pragma once
#include "base/base.h"

#define MAX_FAULT_RULES 16
#define FAULT_PROBLEM_SIZE 480

enum fault_action {
	FAULT_LOSS,
	FAULT_REORDER,
	FAULT_DUPLICATE,
	FAULT_CORRUPT,
	FAULT_DELAY,
	FAULT_HOLD,
	FAULT_FAIL,
	FAULT_ACTIONS,
};

/* X(constant, name). The connection manager's come last. */
/* clang-format off */
#define FOR_EACH_PACKET_TARGET(X) \
	X(SEND, "send") X(WRITE, "write") X(READ, "read") \
	X(READ_RESPONSE, "read-response") X(ATOMIC, "atomic") X(ATOMIC_RESPONSE, "atomic-response") \
	X(ACK, "ack") X(NAK, "nak") X(CNP, "cnp") \
	X(FRAME, "frame") X(CM, "cm") X(CM_REQ, "cm-req") \
	X(CM_MRA, "cm-mra") X(CM_REJ, "cm-rej") X(CM_REP, "cm-rep") \
	X(CM_RTU, "cm-rtu") X(CM_DREQ, "cm-dreq") X(CM_DREP, "cm-drep")

#define FOR_EACH_VERB_TARGET(X) \
	X(OPEN_DEVICE, "open_device") X(QUERY_PORT, "query_port") X(ALLOC_PD, "alloc_pd") \
	X(REG_MR, "reg_mr") X(DEREG_MR, "dereg_mr") X(ALLOC_MW, "alloc_mw") \
	X(ALLOC_DM, "alloc_dm") X(CREATE_COMP_CHANNEL, "create_comp_channel") X(CREATE_CQ, "create_cq") \
	X(CREATE_SRQ, "create_srq") X(CREATE_QP, "create_qp") X(MODIFY_QP, "modify_qp") \
	X(DESTROY_QP, "destroy_qp") X(CREATE_AH, "create_ah") X(CREATE_FLOW, "create_flow") \
	X(ATTACH_MCAST, "attach_mcast") X(POST_SEND, "post_send") X(POST_RECV, "post_recv") \
	X(POST_SRQ_RECV, "post_srq_recv") X(POLL_CQ, "poll_cq") X(REQ_NOTIFY_CQ, "req_notify_cq")

enum fault_target {
	TARGET_ANY_PACKET,
#define X(constant, name) TARGET_##constant,
	FOR_EACH_PACKET_TARGET(X)
	FOR_EACH_VERB_TARGET(X)
#undef X
	FAULT_TARGETS,
};
/* clang-format on */

#define FIRST_VERB_TARGET TARGET_OPEN_DEVICE
#define ALWAYS (1ULL << 32)

struct fault_rule {
	uint8_t action;	 /* enum fault_action */
	uint8_t target;	 /* enum fault_target */
	uint16_t err;	 /* of FAULT_FAIL: the errno */
	uint32_t nth;	 /* from 1; 0 to go by `chance` */
	uint64_t chance; /* out of ALWAYS */
	nanos delay;	 /* of FAULT_DELAY and FAULT_HOLD */
};

struct fault_rules {
	uint32_t count;
	/* The user gave one; not bool, since the agent gets this from a client. */
	uint8_t has_seed;
	uint64_t seed; /* the same seed makes the same choices */
	struct fault_rule rules[MAX_FAULT_RULES];
};

/* Returns false, with a line for the user that has the token at fault and the valid forms. */
bool fault_rules_parse(struct fault_rules *rules, const char *text,
		       char problem[FAULT_PROBLEM_SIZE]);

/* Whether any rule acts on packets, and not only on verbs. */
bool fault_rules_touch_packets(const struct fault_rules *rules);
/* Whether all do. */
bool fault_rules_only_touch_packets(const struct fault_rules *rules);
/* Whether any rule holds a QP's work. */
bool fault_rules_hold(const struct fault_rules *rules);
/* The word that follows @ in a rule. */
const char *fault_target_name(enum fault_target target);
/* The word that a rule begins with. */
const char *fault_action_name(enum fault_action action);
