/* Management datagrams other than the connection manager's: their classes, and a port's answers. */
#pragma once
#include "base/counters.h"
#include "wire/mad.h"
#include "wire/records.h"

#define QPN_SUBNET 0

/* Where the fields that only some classes have lie. */
#define MAD_HOP_COUNT 7 /* of a directed route */
#define MAD_RMPP_FLAGS 26
#define MAD_OUI 37 /* of the vendors' second range of classes */

#define CLASS_SUBNET 0x01
#define CLASS_PERFORMANCE 0x04
#define CLASS_DEVICE 0x06
#define CLASS_DEVICE_ADMINISTRATION 0x10
#define CLASS_BOOT 0x12
#define CLASS_SUBNET_DIRECTED 0x81

#define RMPP_ACTIVE 1

#define METHOD_GET 0x01
#define METHOD_SET 0x02
#define METHOD_TRAP 0x05
#define METHOD_TRAP_REPRESS 0x07
#define METHOD_RESPONSE 0x80

/* Whether datagrams of this class travel on QP0. */
static inline bool class_is_subnet(uint8_t class)
{
	return class == CLASS_SUBNET || class == CLASS_SUBNET_DIRECTED;
}

/* Whether it is one of the vendors' classes that carry a company's id. */
static inline bool class_has_oui(uint8_t class)
{
	return class >= 0x30 && class <= 0x4f;
}

/* Whether the datagram answers another, and so goes to whoever asked. */
static inline bool mad_is_response(const uint8_t *mad)
{
	return mad[MAD_METHOD] & METHOD_RESPONSE || mad[MAD_METHOD] == METHOD_TRAP_REPRESS;
}

static inline bool mad_is_get_or_set(const uint8_t *mad)
{
	return mad[MAD_METHOD] == METHOD_GET || mad[MAD_METHOD] == METHOD_SET;
}

/* How much each segment of a long message repeats; 0 for a class that has no such messages. */
static inline size_t rmpp_header_size(uint8_t class)
{
	if (class == CLASS_ADMINISTRATION)
		return SA_AT_RECORD;
	if (class == CLASS_DEVICE || class == CLASS_DEVICE_ADMINISTRATION || class == CLASS_BOOT)
		return 64;
	return class_has_oui(class) ? MAD_OUI + 3 : 0;
}

/* Whether the datagram is a segment of such a message, or is about one. */
static inline bool mad_is_rmpp(const uint8_t *mad)
{
	return rmpp_header_size(mad[MAD_CLASS]) && mad[MAD_RMPP_FLAGS] & RMPP_ACTIVE;
}

/* Gives a Get or a Set the header of its response. */
void mad_make_response(uint8_t mad[MAD_SIZE], uint16_t status);

/* What a port knows of itself. */
struct port_facts {
	uint64_t guid;
	uint16_t lid;	   /* 0 on Ethernet */
	uint8_t last_port; /* of its node */
	bool active;	   /* the port is up */
	bool may_set;	   /* the asker may clear counters */
	struct counters counters;
};

/*
 * Turns a Get or a Set into its response, in place; one that the port does not know gets a status
 * that says so. A Set clears counters in `facts`. Returns false for any other method.
 */
bool management_answer(uint8_t mad[MAD_SIZE], struct port_facts *facts);

/* Whether the port itself answers this class. */
static inline bool management_serves(uint8_t class)
{
	return class_is_subnet(class) || class == CLASS_PERFORMANCE;
}

/*
 * Whether the port answers this request even where a program has registered for it, as a card does.
 */
bool management_comes_first(const uint8_t mad[MAD_SIZE]);
