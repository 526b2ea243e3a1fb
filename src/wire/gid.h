/* A GID is an IPv6 address. An IPv4 address takes the mapped form, ::ffff:a.b.c.d. */
#pragma once

#include <arpa/inet.h>
#include <string.h>

#include "base/base.h"

/* Where a mapped IPv4 address lies, in bytes from the start of the GID. */
#define GID_AT_IPV4 12

static inline bool gid_equal(const struct in6_addr *a, const struct in6_addr *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static inline bool gid_is_ipv4(const struct in6_addr *gid)
{
	return IN6_IS_ADDR_V4MAPPED(gid);
}

/* `address` is 4 bytes in network order, at any alignment. */
static inline struct in6_addr gid_from_ipv4(const void *address)
{
	struct in6_addr gid = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.s6_addr[GID_AT_IPV4], address, 4);
	return gid;
}

/* The same for 16 bytes. */
static inline struct in6_addr gid_from_bytes(const void *bytes)
{
	struct in6_addr gid;

	memcpy(&gid, bytes, sizeof(gid));
	return gid;
}

/* 127.0.0.1 or ::1. */
static inline struct in6_addr gid_loopback(bool ipv4)
{
	return ipv4 ? gid_from_ipv4((uint8_t[]){ 127, 0, 0, 1 }) : in6addr_loopback;
}

static inline bool gid_is_loopback(const struct in6_addr *gid)
{
	return gid_is_ipv4(gid) ? gid->s6_addr[GID_AT_IPV4] == IN_LOOPBACKNET
				: IN6_IS_ADDR_LOOPBACK(gid);
}

/* Whether it is 0.0.0.0 or ::, which stand for any address. */
static inline bool gid_is_wildcard(const struct in6_addr *gid)
{
	return gid_is_ipv4(gid) ? !gid->s6_addr32[3] : IN6_IS_ADDR_UNSPECIFIED(gid);
}

static inline bool gid_is_multicast(const struct in6_addr *gid)
{
	return gid_is_ipv4(gid) ? IN_MULTICAST(ntohl(gid->s6_addr32[3]))
				: IN6_IS_ADDR_MULTICAST(gid);
}

/* A socket's address of either IP version. */
union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static inline struct in6_addr gid_from_socket(const union socket_address *address)
{
	return address->any.sa_family == AF_INET ? gid_from_ipv4(&address->v4.sin_addr)
						 : address->v6.sin6_addr;
}

/* Returns the address's size. `ifindex` is the scope, where the address needs one. */
static inline socklen_t gid_to_socket(const struct in6_addr *gid, uint16_t port, uint32_t ifindex,
				      union socket_address *address)
{
	memset(address, 0, sizeof(*address));
	address->v4.sin_port = htons(port);
	if (gid_is_ipv4(gid)) {
		address->v4.sin_family = AF_INET;
		address->v4.sin_addr.s_addr = gid->s6_addr32[3];
		return sizeof(address->v4);
	}
	address->v6.sin6_family = AF_INET6;
	address->v6.sin6_addr = *gid;
	if (IN6_IS_ADDR_LINKLOCAL(gid) || IN6_IS_ADDR_MULTICAST(gid))
		address->v6.sin6_scope_id = ifindex;
	return sizeof(address->v6);
}

/* Writes the address as `ip` would print it. Returns `text`. */
static inline const char *gid_format(const struct in6_addr *gid, char text[INET6_ADDRSTRLEN])
{
	if (gid_is_ipv4(gid))
		return inet_ntop(AF_INET, &gid->s6_addr[GID_AT_IPV4], text, INET6_ADDRSTRLEN);
	return inet_ntop(AF_INET6, gid, text, INET6_ADDRSTRLEN);
}

/* The text lasts to the end of the enclosing block. */
#define gid_text(gid) gid_format(gid, (char[INET6_ADDRSTRLEN]){ 0 })
