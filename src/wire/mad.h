/* The connection manager's management datagrams, which QP1 carries. */
#pragma once

#include "wire/packet.h"

#define MAD_SIZE 256
#define MAD_HEADER_SIZE 24

/* Where the fields of the common header lie. */
#define MAD_CLASS 1
#define MAD_CLASS_VERSION 2
#define MAD_METHOD 3
#define MAD_STATUS 4
#define MAD_TRANSACTION 8
#define MAD_ATTRIBUTE 16
#define MAD_MODIFIER 20

#define CLASS_CM 7
#define QPN_MANAGEMENT 1
#define QKEY_MANAGEMENT 0x80010000U
#define CM_PRIVATE_MAX 224
#define CM_TIME_UNIT_NS 4096

/* The MAD's attribute id. */
enum cm_kind {
	CM_REQ = 0x10, /* a connection request */
	CM_MRA,	       /* "message received": the answer will take longer */
	CM_REJ,	       /* a rejection */
	CM_REP,	       /* the reply that accepts a request */
	CM_RTU,	       /* "ready to use": confirms a REP */
	CM_DREQ,       /* a request to disconnect */
	CM_DREP,       /* its reply */
	CM_SIDR_REQ,   /* asks which UD QP serves a port */
	CM_SIDR_REP,   /* its reply */
};

/* What an MRA or a REJ answers. */
enum cm_about {
	CM_ABOUT_REQ,
	CM_ABOUT_REP,
	CM_ABOUT_OTHER,
};

/* Why a REJ was sent. The program sees the number as its event's status. */
enum cm_reason {
	CM_REJ_TIMEOUT = 4,
	CM_REJ_INVALID_COMM_ID = 6,
	CM_REJ_INVALID_SERVICE_ID = 8,
	CM_REJ_INVALID_TRANSPORT = 9,
	CM_REJ_STALE = 10,
	CM_REJ_INVALID_GID = 12,
	CM_REJ_INVALID_MTU = 26,
	CM_REJ_CONSUMER = 28,
	CM_REJ_VENDOR_OPTION = 35,
};

/* The kind of connection that a REQ asks for. XRC is the only extended one. */
enum cm_transport {
	CM_TRANSPORT_RC = 0,
	CM_TRANSPORT_EXTENDED = 3,
};
#define CM_EXTENDED_XRC 1

/* The outcome in a SIDR_REP. */
enum sidr_status {
	SIDR_SUCCESS,
	SIDR_UNSUPPORTED,
	SIDR_REJECTED,
};

/* Any of the messages, in host order. "Local" means the sender's. Each kind uses some fields. */
struct cm_message {
	uint16_t kind;			  /* enum cm_kind */
	uint64_t transaction;		  /* an answer repeats its request's */
	uint32_t local_id, remote_id;	  /* each end's number for the connection */
	uint64_t service_id;		  /* the port space and the port */
	uint64_t guid;			  /* of the sender's device */
	uint32_t qpn;			  /* the sender's QP; in a DREQ, the receiver's */
	uint32_t qkey;			  /* of that QP, if it takes datagrams */
	uint32_t psn;			  /* the first that the sender expects to receive */
	uint32_t ece_vendor, ece_options; /* of a REQ or a REP; see ibv_set_ece(3) */
	uint16_t pkey;
	uint16_t local_lid, remote_lid;
	uint16_t reason;     /* of a REJ; the status of a SIDR_REP */
	uint8_t about;	     /* enum cm_about */
	uint8_t reason_size; /* how many bytes of `guid` a REJ carries */
	/* READs in flight: to the sender, and from it. */
	uint8_t responder_resources, initiator_depth;
	uint8_t retry_count, rnr_retry_count; /* for the receiver's QP */
	uint8_t transport, flow_control, srq; /* an enum cm_transport, and two flags */
	uint8_t extended_transport;
	uint8_t mtu, rate; /* as enum ibv_mtu and enum ibv_rate */
	/* Times are 4.096 us, doubled this many times. */
	uint8_t ack_timeout, ack_delay, service_timeout, local_timeout, remote_timeout;
	uint8_t max_retries;		      /* how often either end may repeat a message */
	struct route path;		      /* of a REQ: the route that the QPs are to use */
	uint8_t private_data[CM_PRIVATE_MAX]; /* the program's own; see cm_private_size() */
};

/* How many bytes of private data a message of this kind carries. */
size_t cm_private_size(enum cm_kind kind);
/* Writes the whole datagram, with its header. */
void mad_build(uint8_t bytes[MAD_SIZE], const struct cm_message *message);
/* Returns NULL, or what is wrong. */
const char *mad_parse(struct cm_message *message, const uint8_t *bytes, size_t size);

/* With IP addressing, a request's private data starts with the addresses. */
#define IP_HEADER_SIZE 36

/* One end of a connection. The port is in host order. */
struct ip_endpoint {
	struct in6_addr address;
	uint16_t port;
};

/* Also sets the service id. `space` is an RDMA_PS_ value. */
void cm_set_endpoints(struct cm_message *request, uint16_t space, const struct ip_endpoint *from,
		      const struct ip_endpoint *to);
/* Returns false if the request does not use IP addressing. */
bool cm_get_endpoints(const struct cm_message *request, uint16_t *space, struct ip_endpoint *from,
		      struct ip_endpoint *to);

/* That of the management datagrams on this route. */
static inline uint16_t route_pkey(const struct route *route)
{
	return route->link == LINK_SUBNET ? route->pkey : DEFAULT_PKEY;
}

/* The packet that carries a datagram from one QP1 to another. */
struct packet mad_packet(const struct route *route, const uint8_t bytes[MAD_SIZE], uint32_t psn);

/* The time that a 5-bit exponent in a message stands for. */
static inline nanos cm_duration(unsigned int exponent)
{
	return (nanos)CM_TIME_UNIT_NS << (exponent & 31);
}
