/* Questions to the kernel about routes, neighbours, interfaces and addresses. */
#pragma once
#include "wire/route.h"

/* The kernel's choice of a route. */
struct host_route {
	bool local;		  /* the destination is this host */
	uint8_t hop_limit;	  /* 0 unless the route has one of its own */
	uint32_t ifindex;	  /* the interface that packets leave by */
	struct in6_addr source;	  /* the address that the kernel would send from */
	struct in6_addr next_hop; /* the gateway, or the destination itself */
};

/* `source` may be NULL, and `ifindex` 0, for any. Returns 0 or an errno. */
int kernel_route(const struct in6_addr *destination, const struct in6_addr *source,
		 uint32_t ifindex, struct host_route *route);

/* Returns 0, ENOENT while the neighbour has not answered, or another errno. */
int kernel_neighbour(const struct in6_addr *address, uint32_t ifindex, uint8_t mac[MAC_SIZE]);

/* An entry of the neighbour table that has a MAC address. */
struct host_neighbour {
	struct in6_addr address;
	uint32_t ifindex;
	uint8_t mac[MAC_SIZE];
};

/* Opens a socket on which the kernel announces changes of that table. Returns -1 with errno. */
int kernel_follow_neighbours(void);
/* Returns 0, EAGAIN if there is no more news, ENOBUFS if some was lost, or another errno. */
int kernel_next_neighbour(int fd, struct host_neighbour *neighbour);

/* An IP address of this host. */
struct host_address {
	struct in6_addr address;
	uint32_t ifindex;
	uint32_t added_at; /* in hundredths of a second since the boot */
};

/* Calls `visit` for each. Returns 0, EINTR if they changed meanwhile, or another errno. */
int kernel_addresses(void (*visit)(const struct host_address *address, void *context),
		     void *context);

/* What the kernel says of an interface. */
struct host_link {
	uint32_t flags;	       /* IFF_*, with those that do not fit an ioctl's answer */
	uint8_t mac[MAC_SIZE]; /* all zeros if it has no Ethernet address */
};

/* Returns 0 or an errno. */
int kernel_link(uint32_t ifindex, struct host_link *link);

/* What the kernel says of a VLAN interface. */
struct host_vlan {
	uint32_t parent; /* the interface beneath it */
	uint16_t id;
	bool has_map;
	uint8_t priorities[8]; /* the tag's, for each socket priority */
};

/* Returns 0, ENOENT for another kind of interface, or another errno. */
int kernel_vlan(uint32_t ifindex, struct host_vlan *vlan);
