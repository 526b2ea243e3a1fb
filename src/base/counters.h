/* The port's counters. Names are those of sysfs, and of mlx5 where the meaning is the same. */
#pragma once

#include "base/base.h"

/* X(constant, path under ports/1) */
#define FOR_EACH_COUNTER(X)                                             \
	X(XMIT_BYTES, "counters/port_xmit_data")                        \
	X(RCV_BYTES, "counters/port_rcv_data")                          \
	X(XMIT_PACKETS, "counters/port_xmit_packets")                   \
	X(RCV_PACKETS, "counters/port_rcv_packets")                     \
	X(XMIT_DISCARDS, "counters/port_xmit_discards")                 \
	X(RCV_ERRORS, "counters/port_rcv_errors")                       \
	X(BAD_PKEY, "counters/port_rcv_constraint_errors")              \
	X(RELAY_ERRORS, "counters/port_rcv_switch_relay_errors")        \
	X(XMIT_WAIT, "counters/port_xmit_wait")                         \
	X(LINK_DOWNED, "counters/link_downed")                          \
	X(VL15_DROPPED, "counters/VL15_dropped")                        \
	X(MULTICAST_XMIT, "counters/multicast_xmit_packets")            \
	X(MULTICAST_RCV, "counters/multicast_rcv_packets")              \
	X(DUPLICATE_REQUEST, "hw_counters/duplicate_request")           \
	X(IMPLIED_NAK, "hw_counters/implied_nak_seq_err")               \
	X(ACK_TIMEOUT, "hw_counters/local_ack_timeout_err")             \
	X(OUT_OF_BUFFER, "hw_counters/out_of_buffer")                   \
	X(OUT_OF_SEQUENCE, "hw_counters/out_of_sequence")               \
	X(SEQUENCE_NAK, "hw_counters/packet_seq_err")                   \
	X(RNR_NAK, "hw_counters/rnr_nak_retry_err")                     \
	X(EARLY_RETRY, "hw_counters/roce_adp_retrans")                  \
	X(REQ_CQE_ERROR, "hw_counters/req_cqe_error")                   \
	X(REQ_CQE_FLUSH, "hw_counters/req_cqe_flush_error")             \
	X(REQ_REMOTE_ACCESS, "hw_counters/req_remote_access_errors")    \
	X(REQ_REMOTE_INVALID, "hw_counters/req_remote_invalid_request") \
	X(RESP_CQE_ERROR, "hw_counters/resp_cqe_error")                 \
	X(RESP_CQE_FLUSH, "hw_counters/resp_cqe_flush_error")           \
	X(RESP_LOCAL_LENGTH, "hw_counters/resp_local_length_error")     \
	X(RESP_REMOTE_ACCESS, "hw_counters/resp_remote_access_errors")  \
	X(RX_WRITE, "hw_counters/rx_write_requests")                    \
	X(RX_READ, "hw_counters/rx_read_requests")                      \
	X(RX_ATOMIC, "hw_counters/rx_atomic_requests")                  \
	X(ECN_MARKED, "hw_counters/np_ecn_marked_roce_packets")         \
	X(CNP_SENT, "hw_counters/np_cnp_sent")                          \
	X(CNP_HANDLED, "hw_counters/rp_cnp_handled")                    \
	X(PAUSES_RCV, "hw_counters/rx_pause_frames")                    \
	X(PAUSES_XMIT, "hw_counters/tx_pause_frames")                   \
	X(SWITCH_DISCARDS, "hw_counters/tx_switch_discards")            \
	X(BAD_ICRC, "hw_counters/rx_icrc_errors")                       \
	X(BAD_QKEY, "hw_counters/rx_qkey_violations")                   \
	X(CM_OVERFLOW, "hw_counters/cm_backlog_overflows")              \
	X(BAD_COMMAND, "hw_counters/bad_commands")                      \
	X(FOREIGN, "hw_counters/rx_foreign_packets")                    \
	X(ONE_COPY_BYTES, "hw_counters/rx_one_copy_bytes")

enum counter {
#define X(name, path) COUNT_##name,
	FOR_EACH_COUNTER(X)
#undef X
	COUNTERS
};

/* One writer at a time; anyone may read. */
struct counters {
	uint64_t value[COUNTERS];
};

static inline void count_by(struct counters *counters, enum counter counter, uint64_t amount)
{
	store_relaxed(&counters->value[counter], load_relaxed(&counters->value[counter]) + amount);
}

static inline void count(struct counters *counters, enum counter counter)
{
	count_by(counters, counter, 1);
}

static inline const char *counter_path(enum counter counter)
{
	static const char *const paths[COUNTERS] = {
#define X(name, path) path,
		FOR_EACH_COUNTER(X)
#undef X
	};

	return paths[counter];
}

/* InfiniBand counts data in words of 4 bytes. */
static inline uint64_t counter_shown(const struct counters *counters, enum counter counter)
{
	return counters->value[counter] /
	       (counter == COUNT_XMIT_BYTES || counter == COUNT_RCV_BYTES ? 4 : 1);
}

static inline void counters_add(struct counters *sum, const struct counters *part)
{
	for (int i = 0; i < COUNTERS; i++)
		sum->value[i] += load_relaxed(&part->value[i]);
}

/* Counts a dropped packet, gives the reason, and yields false. */
#define drop(counters, counter, ...) (count(counters, counter), refuse(false, __VA_ARGS__))
