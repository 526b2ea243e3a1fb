/* The steps that the sockets' filters share, among them finding the lane for an XRC request. */
#pragma once

#include <linux/filter.h>

#include "base/limits.h"
#include "wire/packet.h"

#define LOAD(size, at) BPF_STMT(BPF_LD | BPF_##size | BPF_ABS, at)
#define LOAD_FACT(name) LOAD(W, (uint32_t)(SKF_AD_OFF + SKF_AD_##name))
#define REFUSE BPF_STMT(BPF_RET | BPF_K, 0)

/*
 * The accumulator has the lane id of the destination QP. If that is 0 and the packet is XRC, these
 * steps replace it by that of the SRQ. `mode` is BPF_ABS, or BPF_IND if X is where the BTH starts.
 */
#define XRC_DEMUX_STEPS 9
#define XRC_DEMUX(mode)                                                                     \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 8), BPF_STMT(BPF_LD | BPF_B | (mode), 0), \
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, SERVICE_MASK),                          \
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SERVICE_XRC, 2, 0),                     \
		BPF_STMT(BPF_LD | BPF_IMM, 0), BPF_STMT(BPF_JMP | BPF_JA, 3),               \
		BPF_STMT(BPF_LD | BPF_W | (mode), BTH_SIZE),                                \
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),                              \
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, QP_INDEX_BITS)
