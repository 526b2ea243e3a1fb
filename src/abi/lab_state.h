/* What all processes of a lab share, on whichever of its hosts: its plan, and its fabrics. */
#pragma once

#include <sys/types.h>

#include "base/limits.h"
#include "fabric/model.h"
#include "wire/gid.h"

/* A lab has a /dev of its own, so this exists only inside one. */
#define LAB_DIRECTORY "/dev/.lab"
#define MAX_LAB_HOSTS MAX_FABRIC_HOSTS
#define MAX_RAILS MAX_NETDEVS
/* Rail R is the subnet 198.18.R.0/24, and host N has the Nth address on each. */
#define LAB_NETWORK "198.18"
/* On every host, rail R's interface has this index plus R. */
#define FIRST_RAIL_IFINDEX 100

/* Lanes and cores share these places by the remainder of their numbers. */
#define LAB_MAILBOXES 16
#define LAB_CORES 256

/* Any process may change it, atomically. */
struct lab_word {
	uint32_t value;
} __attribute__((aligned(CACHE_LINE)));

struct lab_state {
	uint32_t hosts, rails;
	uint32_t vfs;			      /* on each rail of each host */
	uint64_t networks[MAX_LAB_HOSTS + 1]; /* the inode of each host's namespace; atomic */
	bool infiniband;		      /* each rail is a subnet */
	uint32_t shaped;		      /* packets must pass link/filter/crossing.h; atomic */
	uint32_t partitioned; /* the switch has rules for `urnic fault partition`; atomic */
	uint64_t capture;     /* the id of the file that all hosts record to, or 0 */
	pid_t keepers[MAX_LAB_HOSTS + 1]; /* a process in each host's namespaces; 0 is the switch */
	pid_t command;			  /* the lab's own; atomic */
	struct link_shape first_shape;	  /* that of --link */
	bool crashed[MAX_LAB_HOSTS + 1];  /* and no link of it is up again; atomic */
	uint64_t crossed[MAX_RAILS] OWN_LINE; /* the bytes of RoCE that have arrived; atomic */
	bool apart[MAX_LAB_HOSTS + 1][MAX_LAB_HOSTS + 1]; /* a partition drops what the first sends
							     to the second; atomic */
	bool dark[MAX_LAB_HOSTS + 1]
		 [MAX_RAILS]; /* the interface has been given no carrier; atomic */
	/* Counts the datagrams that were sent to a lane, so that its polls need not ask the kernel.
	 */
	struct lab_word mailboxes[MAX_LAB_HOSTS + 1][LAB_MAILBOXES];
	struct lab_word cores[LAB_CORES]; /* the thread that has last waited on each */
};

/* NULL outside a lab. It is set when the settings are read. */
extern struct lab_state *lab;
/* One for each rail, whenever there is a `lab`. */
extern struct fabric *lab_fabrics;

/* The host that this process has started on, or 0. */
extern uint32_t lab_host;
/* Set by `urnic lab`, whose settings are read before there is a lab. */
extern bool lab_is_coming;

/* Makes this process's network namespace that of a host. */
void lab_become_host(uint32_t host);

/* Sets `lab` if this process is in one. */
void lab_attach(void);
/* Makes the state of a new lab, with zeroed fabrics, and sets both. Returns false with errno. */
bool lab_create(uint32_t hosts, uint32_t rails);

/* A host's address on a rail. In a subnet, a virtual function's has its device's number there. */
static inline struct in6_addr lab_address(uint32_t rail, uint32_t host)
{
	return gid_from_ipv4((uint8_t[]){ 198, 18, (uint8_t)rail, (uint8_t)host });
}

/* The host that has this address, or 0. */
uint32_t lab_host_at(const struct in6_addr *gid);

/* The fabric of the rail that a host's address is on. */
static inline struct fabric *lab_fabric_at(const struct in6_addr *gid)
{
	return &lab_fabrics[gid->s6_addr[14]];
}

/* Whether both addresses are the lab's, and no fault has cut the way from one to the other. */
bool lab_connects(const struct in6_addr *from, const struct in6_addr *to);

/* That of a lane on the host with this address, or NULL. */
static inline uint32_t *lab_mailbox(const struct in6_addr *gid, uint32_t lane_id)
{
	return lab_host_at(gid) ? &lab->mailboxes[gid->s6_addr[15]][lane_id % LAB_MAILBOXES].value
				: NULL;
}

/* For one that has been sent, and so usually lies in its socket already. */
static inline void lab_note_datagram(const struct in6_addr *gid, uint32_t lane_id)
{
	uint32_t *mailbox = lab_mailbox(gid, lane_id);

	if (mailbox)
		atomic_add(mailbox, 1);
}

/* Counts RoCE packets that have come in on an interface. */
static inline void lab_count(uint32_t ifindex, uint64_t bytes)
{
	if (unlikely(lab) && ifindex - FIRST_RAIL_IFINDEX < MAX_RAILS)
		atomic_add(&lab->crossed[ifindex - FIRST_RAIL_IFINDEX], bytes);
}
