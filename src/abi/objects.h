/* What a process says of its objects, and the agent of the rdma_cm ids, for `rdma resource`. */
#pragma once

#include "wire/mad.h"

/* In the order of the kernel's summary. */
enum listed_kind {
	LISTED_PD,
	LISTED_CQ,
	LISTED_QP,
	LISTED_CM_ID,
	LISTED_MR,
	LISTED_CONTEXT,
	LISTED_SRQ,
	LISTED_KINDS,
};

/* The kernel's numbers for those states of an id that the agent can tell apart. */
enum listed_id_state {
	LISTED_ID_CONNECT = 5,
	LISTED_ID_DISCONNECT = 6,
	LISTED_ID_ADDR_BOUND = 7,
	LISTED_ID_LISTEN = 8,
};

/* What a connection that is being set up waits for. */
enum listed_id_wait {
	ID_AWAITS_NOTHING,
	ID_AWAITS_PEER,	  /* its request has had no answer */
	ID_AWAITS_READER, /* it came with a request, whose event the program has not taken */
	ID_AWAITS_ACCEPT, /* the program has taken that, and not answered */
};

/* Handles are a process's own. So each process has a block of this many numbers to list them by. */
#define NUMBERS_PER_PROCESS 1000000

/* One object. `kind` says which member of the union holds. */
struct object_facts {
	uint8_t kind;	 /* enum listed_kind */
	uint8_t devices; /* a bit for each; only an id that listens on a wildcard has several */
	uint8_t port;	 /* of a QP or an id; 0 until it has one */
	int32_t pid;	 /* its owner */
	uint32_t number; /* a QP's own, or one from its process's block */
	uint32_t parent; /* the number of a PD's or a CQ's context, and of any other's PD */
	union {
		uint32_t pd_users; /* how many objects are in the PD */
		struct {
			/* Its capacity, and how many queues complete into it. */
			uint32_t entries, users;
		} cq;
		struct {
			uint8_t type; /* as in libibverbs */
			uint32_t cq;  /* the number of its own, which a basic one lacks */
		} srq;
		struct {
			uint8_t type, state, migration; /* as in libibverbs */
			uint8_t has_srq;
			uint32_t srq; /* that one's number, with `has_srq` */
			/* The peer, and the next PSN each way. */
			uint32_t dest_qp, rq_psn, sq_psn;
		} qp;
		struct {
			uint64_t length;     /* in bytes */
			uint32_t lkey, rkey; /* 0 unless the command asks for keys */
		} mr;
		struct {
			struct ip_endpoint source, destination;
			uint32_t qpn;	  /* 0 until it connects or accepts */
			uint16_t space;	  /* an RDMA_PS_ value */
			uint8_t state;	  /* enum listed_id_state */
			uint8_t wait;	  /* enum listed_id_wait */
			uint32_t process; /* the agent's number for its owner */
		} id;
	};
};
