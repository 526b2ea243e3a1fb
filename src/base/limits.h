/* The device's limits, and the layout of a QP number. docs/limits.md lists them for users. */
#pragma once

#include "base/base.h"

/* A QP number is a lane id, which names one lane of one process, then an index within that lane. */
#define QP_INDEX_BITS 13
#define QPS_PER_LANE (1U << QP_INDEX_BITS)
#define MAX_LANE_IDS (1U << (24 - QP_INDEX_BITS))
#define MAX_LANES 32

static inline uint32_t qpn_lane_id(uint32_t qpn)
{
	return qpn >> QP_INDEX_BITS;
}

static inline uint32_t qpn_index(uint32_t qpn)
{
	return qpn & (QPS_PER_LANE - 1);
}

#define MAX_QP 65536
#define MAX_QP_WR 32768
#define MAX_SGE 32
#define MAX_INLINE 1024
#define MAX_CQ 65536
#define MAX_CQE ((1 << 22) - 1)
#define MAX_CQ_PERIOD 65535 /* in microseconds */
#define MAX_PD 65536
#define MAX_MR 131072 /* regions and windows together */
#define MAX_AH (1 << 20)
#define MAX_SRQ 65536
#define MAX_RD_ATOMIC 128
#define MAX_MESSAGE (1U << 31)
#define MAX_LOCAL_COPY (1U << 22) /* in bytes; it holds up its lane */
#define MAX_KEY_PIECES 65536
#define MIN_MTU 256
#define MAX_MTU 4096
#define MAX_COMP_VECTORS 16
#define MAX_DEVICE_MEMORY (1 << 20)
#define MAX_GIDS 32
#define MAX_PKEYS 32 /* in a subnet; elsewhere a port has one */
#define MAX_NETDEVS 4
#define MAX_DEVICES 8
#define MAX_FLOWS 4096
#define MAX_RSS_TABLE 2048
#define MAX_FLOW_COUNTERS 256 /* indexes in one set of counters */
#define MAX_TAGS 4096
#define MAX_TSO 65536
#define MAX_TSO_HEADER 256
#define MAX_UMADS 64
#define MAX_MAD_AGENTS 32 /* per open umadN */
#define MAX_MAD_REQUESTS 1024
#define MAX_MAD_MESSAGE (64 << 20) /* in bytes, with RMPP */
#define MAX_NETWORK_LANES 512	   /* per interface: each is two steps of the demux filter */
#define MAX_CM_IDS 65536
#define MAX_BACKLOG 1024
/* On a host. A receive QP's number is its index, which lies in no process's lane. */
#define MAX_XRC_TARGETS 4096
#define FIRST_XRC_TARGET 16
#define MAX_XRC_DOMAINS 2048
#define MAX_GROUPS 256
#define MAX_GROUP_QPS 64 /* per process */
