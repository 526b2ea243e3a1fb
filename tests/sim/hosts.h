/* The hosts, each with a real engine and a real cm, and the pairs of QPs between them. */
#pragma once

#include "cm/cm.h"
#include "engine/datagram.h"
#include "engine/engine.h"
#include "engine/gate/state.h"
#include "machine.h"
#include "memory.h"
#include "network.h"
#include "queue/cq.h"

#define MAX_ENDS 10
#define MAX_REQUESTS 64 /* of one end */
#define MAX_RECEIVES 2048
#define MAX_DEPTH 32
#define INLINE_SIZE (MAX_PIECES * sizeof(struct ibv_sge))
#define SEND_STRIDE (sizeof(struct send_wqe) + INLINE_SIZE)
#define RECV_STRIDE (sizeof(struct recv_wqe) + MAX_PIECES * sizeof(struct ibv_sge))
#define NOT_PAUSED UINT32_MAX
#define CQ_SIZE 1024
#define MAX_TIMEOUT 14 /* as an exponent */
#define GRANT_PAGE_SHIFT 9
#define GRANT_PAGES 16

/* What is wrong with a request, on purpose. */
enum flaw {
	FLAW_NONE,
	/* The responder finds these. */
	FLAW_RKEY,
	FLAW_RANGE,
	FLAW_RIGHT,
	FLAW_DOMAIN,
	FLAW_REVOKED,
	FLAW_MISALIGNED,
	FLAW_OVERFLOW,
	FLAW_RECEIVE_KEY,
	FLAW_QKEY,
	/* The requester finds these. */
	FLAW_LKEY,
	FLAW_OVER_MTU,
	FLAW_BIND,
};

/* The model's record of a send request. */
struct request {
	enum wqe_op op;
	enum flaw flaw;
	bool signalled, solicited, fenced;
	bool on_word;  /* its target is the end's word */
	bool on_grant; /* it makes, uses or revokes a grant */
	bool doomed;   /* must have no effect on the peer */
	bool in_calm;  /* posted when no fault could touch it */
	bool succeeded;
	uint32_t length, imm;
	uint32_t arrivals;
	const uint8_t *data; /* what it sends, or what it must fetch */
	uint64_t word_after;
	struct buffer local, remote;
};

struct receive {
	struct inbox *inbox;
	uint32_t number; /* within its inbox */
	bool bad_key, completed;
	struct buffer buffer;
};

/* A receive queue: a QP's own, or a shared one. */
struct inbox {
	struct work_queue *queue;
	uint32_t posted, completed;
	_Alignas(8) char entries[MAX_DEPTH * RECV_STRIDE];
};

/* A window or a fast region goes round these. The peer uses it once a round. */
enum grant_state {
	GRANT_FREE,
	GRANT_BINDING,
	GRANT_BOUND,
	GRANT_IN_USE,
	GRANT_USED,
	GRANT_REVOKING,
};

struct grant {
	enum grant_state state;
	struct region *region;
	struct buffer buffer;
	uint32_t key;
	uint64_t iova;
	uint64_t pages[GRANT_PAGES];
};

enum phase {
	PHASE_IDLE,
	PHASE_DECIDING, /* the program owes the cm an answer */
	PHASE_WAITING,
	PHASE_RUNNING,
	PHASE_LEAVING, /* waits for the end of a disconnection */
	PHASE_ENDING,  /* has yet to let go of the connection */
	PHASE_OVER,
};

/* One end of a pair: a QP, the program that uses it, and what the model knows of both. */
struct end {
	struct host *host;
	struct end *peer;
	struct qp qp;
	struct route route;
	struct ibv_qp_attr attr; /* as chosen, and then as agreed */
	struct attachment membership;
	struct inbox own_inbox, *inbox;
	_Alignas(8) char sends[MAX_DEPTH * SEND_STRIDE], srq_copy[RECV_STRIDE];
	struct resource few_resources[MIN_RESOURCES], resources[MAX_RD_ATOMIC];

	struct cm_connection connection;
	enum phase phase;
	bool is_client, rejects, listens, has_run, has_data, released;
	uint8_t private_data[CM_PRIVATE_MAX];
	nanos decide_at, leave_at;

	nanos wake_at, longest_pause;
	uint32_t planned, held_back, flaw_at;
	bool drained;
	struct grant grant;
	struct {
		nanos until;		/* 0 unless it is held */
		uint64_t bytes;		/* that it had moved by then */
		nanos rule_until;	/* a rule holds a request until then */
		uint32_t rule_position; /* this one */
		bool ever;
	} hold;

	struct request requests[MAX_REQUESTS];
	uint32_t posted, completed;
	uint32_t paused_at; /* the first request that SQD holds back */
	uint32_t matched;   /* the peer has received all that it should before this request */
	uint32_t next_receive, rnr_naks;
	struct buffer word; /* in the peer's memory; only this end touches it */
	uint64_t word_posted, word_completed;
	bool word_being_read;
	bool blocked;	  /* has posted a request that nothing gets past */
	bool broken;	  /* has had a reason to enter ERR */
	bool flushing;	  /* a send has failed */
	bool starved;	  /* a packet found no receive, in the calm */
	nanos refused_at; /* when it broke over a request of the peer's */
};

struct host {
	struct engine *engine; /* one of these two has it */
	struct engine own_engine;
	struct process process;
	struct owed_ack owed_acks[MAX_OWED_ACKS];
	struct hostile_card card;
	struct cm cm;
	struct port port;
	struct link_sink sink;
	struct memory *memory;
	struct cq cq;
	struct srq srq;
	struct inbox shared_inbox;
	struct cqe cqes[CQ_SIZE];
	bool notified[CQ_SIZE]; /* the completion there raised an event, as only a solicited one may
				 */
};

struct cluster {
	struct host hosts[MAX_HOSTS];
	struct end ends[MAX_ENDS]; /* each client, then its server */
	uint32_t host_count, end_count, receive_count;
	uint32_t max_send; /* every receive has room for this, and for a GRH */
	nanos settled_at;  /* from here on, no timeout can be blamed on the first storm */
	bool in_memory;	   /* the QPs use the shared-memory link, and only the cm the network */
	bool chatty;	   /* most messages are small, and in one piece */
	bool hostile;	   /* some hosts take liberties of --hostile */
	bool holding;	   /* QPs are held at times */
	bool filtered;	   /* the real filter is in front of the links */
	bool long_storm;   /* long enough for the cm to give up */
};

extern struct cluster cluster;
extern struct receive receives[MAX_RECEIVES];

#define for_each_end(end) \
	for (struct end *end = cluster.ends; end < cluster.ends + cluster.end_count; end++)
#define for_each_host(host) \
	for (struct host *host = cluster.hosts; host < cluster.hosts + cluster.host_count; host++)

/* Fails with the QP's number in front. */
#define require_of(end, condition, format, ...) \
	require(condition, "QP %#x: " format, qp_number(&(end)->qp), ##__VA_ARGS__)

static inline bool is_reliable(const struct end *end)
{
	return end->qp.kind == QP_RC;
}

static inline bool is_datagram(const struct end *end)
{
	return end->qp.kind == QP_UD;
}

void hosts_begin(void);
/* Sets the clocks, delivers what is due, and lets each engine and cm run. */
void hosts_run(void);
nanos hosts_next(void);
/* Hands the host's completions to the model. */
void host_poll(struct host *host);
/* Whether no packet is on its way, and --hostile keeps nothing back. */
bool hosts_quiet(void);
/* Destroys the QPs, and checks that the engines keep nothing of them. */
void hosts_end(void);

/* Takes the attributes from end->attr, but for those in `mask` that its kind lacks. */
void end_modify(struct end *end, enum ibv_qp_state state, unsigned int mask);
void end_doorbell(struct end *end);
/* Has the program look at this end soon. */
void end_wake(struct end *end);
