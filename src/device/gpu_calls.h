/* What urnic does around the program's own calls to CUDA: see memory/gpu/teardown.h. */
#pragma once

#include "memory/gpu/teardown.h"

/* One call. It begins with all zeros. */
struct gpu_call {
	struct teardown teardown;
	bool frees, pauses; /* at most one is set */
	int cancel_state;
};

/* One of these comes before the driver's function. They do nothing while no region is a GPU's. */
void gpu_before_free(struct gpu_call *call, uint64_t address);
void gpu_before_unmap(struct gpu_call *call, uint64_t address, size_t length);
void gpu_before_async_free(struct gpu_call *call, uint64_t address, void *stream);
void gpu_before_close(struct gpu_call *call, uint64_t address);
void gpu_before_unload(struct gpu_call *call, void *module);
void gpu_before_destroy(struct gpu_call *call, void *context);
void gpu_before_reset(struct gpu_call *call, int device);
/* The driver does not say whether a release is the last, which ends the primary context. */
void gpu_before_release(struct gpu_call *call, int device);

void gpu_after(struct gpu_call *call);
