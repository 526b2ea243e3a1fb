/* Buffers in the stand-in's GPUs, for the two QPs of tests/verbs/rig.h. */
#pragma once

#include "gpu/standin/cuda.h"
#include "verbs/rerun.h"

#define MIB (1UL << 20)
/* The stand-in's device whose kernels need a flush. */
#define OLD_GPU 1

struct buffer {
	uint64_t address;
	uint8_t *bytes; /* as a kernel sees them */
	struct ibv_mr *mr;
};

/* Makes that device's primary context the thread's. The second first resets all devices. */
void use_gpu(int device);
void start_gpu(int device);
/* start_gpu(), and then open_pair(). */
void open_gpu_pair(int device);
uint64_t allocate(size_t size);
/* The virtual memory API. A handle has CU_GRANULARITY bytes. */
uint64_t reserve(size_t size);
void map_handle(uint64_t address, int device);
struct buffer registered(uint64_t address, size_t size);
/* These two are full of zeros. */
struct buffer in_gpu(size_t size);
struct buffer in_host(struct end *end);

struct ibv_sge part(const struct buffer *buffer, size_t offset, uint32_t length);
/* A signalled request for that place. */
struct ibv_send_wr aimed(enum ibv_wr_opcode opcode, struct ibv_sge *sge, const struct buffer *at,
			 size_t offset);
/* Posts it to a's QP, with the same offset at both ends. */
void move(enum ibv_wr_opcode opcode, const struct buffer *local, const struct buffer *remote,
	  size_t offset, uint32_t length);
/* WRITEs the start of `from` to that offset, and compares the bytes. */
void write_and_check(const struct buffer *from, const struct buffer *to, size_t offset,
		     uint32_t length);
/* Lets a's QP write to the start of the buffer. */
struct ibv_mw *bound_window(const struct buffer *buffer, size_t length);

#define await(condition)                                           \
	for (double began_ = seconds(); !(condition); usleep(100)) \
	assert_true(seconds() - began_ < 60)

/* Pauses the GPU's copies. The second waits until one has begun since. */
void stall_gpu(void);
void await_stalled_copy(void);

/* For a kernel. */
uint64_t load_word(const void *word);
/* Returns false if it has given up. */
bool spin_until(const void *word, uint64_t value);
