/*
 * The program's CUDA contexts, with a stream of ours in each. It is non-blocking, so no copy waits
 * for a kernel, which may be spinning on the very bytes that the copy brings.
 *
 * Nothing of ours is ever freed. A call that frees waits for all kernels, and a context that the
 * program has destroyed must not be touched. Its stream goes with it.
 */
#pragma once

#include "memory/gpu/driver.h"

/* Fixed once it is made. */
struct gpu_context {
	struct gpu_context *next;
	void *handle, *stream;
	unsigned long long id; /* a primary context keeps its handle when it is reset */
	int device;
	bool needs_flush; /* see struct far_memory */
};

/* What a thread of the program's had before it worked for us. */
struct gpu_visit {
	int capture_mode;
	bool pushed;
};

/*
 * Makes the context for this memory the thread's current one, and sets *context. It also pins the
 * staging area, so that no copy has to. Returns a CUDA result. gpu_leave() follows in any case.
 */
int gpu_enter(const struct cuda_pointer *pointer, void *staging, size_t staging_size,
	      struct gpu_visit *visit, struct gpu_context **context);
void gpu_leave(struct gpu_visit *visit);

/* Whether a context of that device has had a stream of ours. */
bool gpu_has_used(int device);

/* These two are for a thread of the program's. The first gives NULL unless that context is alive.
 */
void *gpu_primary_context(int device);
/* Waits for whatever a cuMemFree() in that context would. */
void gpu_await_kernels(void *handle);

/* These are for the copier's thread. They return a CUDA result, or GPU_CONTEXT_GONE. */
#define GPU_CONTEXT_GONE (-1)
int gpu_begin_copy(const struct gpu_context *context, uint64_t address, void *bytes,
		   uint64_t length, bool writing);
int gpu_await_copies(const struct gpu_context *context);
