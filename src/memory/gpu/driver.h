/*
 * CUDA's driver, as far as urnic uses it. urnic needs no CUDA to build, never loads libcuda and
 * never starts it: it calls the one that the program has loaded. The numbers are CUDA's own.
 */
#pragma once

#include "base/base.h"

/* The stem of its name. */
#define CUDA_DRIVER "libcuda.so"

enum cuda_result {
	CUDA_OK = 0,
	CUDA_DEINITIALIZED = 4, /* the process is ending */
};

enum cuda_pointer_attribute {
	POINTER_CONTEXT = 1,
	POINTER_MEMORY_TYPE = 2,
	POINTER_BUFFER_ID = 7,
	POINTER_IS_MANAGED = 8,
	POINTER_DEVICE = 9,
};

#define MEMORY_OF_HOST 1
#define MEMORY_OF_DEVICE 2
#define DEVICE_WRITES_ORDERING 118
#define ORDERED_FOR_OWNER 100
#define STREAM_NON_BLOCKING 1
#define HOST_REGISTER_PORTABLE 1
#define CAPTURE_RELAXED 2

/* X(field, symbol, parameters). Each returns an enum cuda_result. */
/* clang-format off */
#define FOR_EACH_CUDA_CALL(X) \
	X(error_name, "cuGetErrorName", (int result, const char **name)) \
	X(pointer_attributes, "cuPointerGetAttributes", \
	  (unsigned int count, const int *attributes, void **values, uint64_t address)) \
	X(address_range, "cuMemGetAddressRange_v2", (uint64_t *start, size_t *size, uint64_t address)) \
	X(device_at, "cuDeviceGet", (int *device, int ordinal)) \
	X(device_attribute, "cuDeviceGetAttribute", (int *value, int attribute, int device)) \
	X(primary_state, "cuDevicePrimaryCtxGetState", (int device, unsigned int *flags, int *active)) \
	X(primary_retain, "cuDevicePrimaryCtxRetain", (void **context, int device)) \
	X(primary_release, "cuDevicePrimaryCtxRelease_v2", (int device)) \
	X(current_context, "cuCtxGetCurrent", (void **context)) \
	X(current_device, "cuCtxGetDevice", (int *device)) \
	X(context_id, "cuCtxGetId", (void *context, unsigned long long *id)) \
	X(push_context, "cuCtxPushCurrent_v2", (void *context)) \
	X(pop_context, "cuCtxPopCurrent_v2", (void **context)) \
	X(set_context, "cuCtxSetCurrent", (void *context)) \
	X(await_context, "cuCtxSynchronize", (void)) \
	X(priority_range, "cuCtxGetStreamPriorityRange", (int *least, int *greatest)) \
	X(create_stream, "cuStreamCreateWithPriority", (void **stream, unsigned int flags, int priority)) \
	X(await_stream, "cuStreamSynchronize", (void *stream)) \
	X(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode", (int *mode)) \
	X(allocate, "cuMemAlloc_v2", (uint64_t *address, size_t size)) \
	X(deallocate, "cuMemFree_v2", (uint64_t address)) \
	X(pin, "cuMemHostRegister_v2", (void *address, size_t size, unsigned int flags)) \
	X(write, "cuMemcpyHtoDAsync_v2", (uint64_t to, const void *from, size_t size, void *stream)) \
	X(read, "cuMemcpyDtoHAsync_v2", (void *to, uint64_t from, size_t size, void *stream))

extern struct cuda {
#define X(field, symbol, parameters) int (*field) parameters; /* NOLINT(bugprone-macro-parentheses) */
	FOR_EACH_CUDA_CALL(X)
#undef X
	const char *lacking; /* the first of those that this driver does not have, or NULL */
} cuda;
/* clang-format on */

/* Whether the program has loaded libcuda, and it may be asked. `cuda` is then filled in. */
bool cuda_is_loaded(void);

/* CUDA does not work in the child of a process that has used it. */
void cuda_forbid(void);
bool cuda_is_forbidden(void);

/* The name of a result that is not CUDA_OK. It lasts. */
const char *cuda_error(int result);

/* What the driver knows of one address. It needs no context. */
struct cuda_pointer {
	void *context;	       /* NULL for memory of the virtual memory API, and of a pool */
	unsigned long long id; /* no later allocation of the process has the same */
	unsigned int type, managed;
	int device;
};

int cuda_describe(uint64_t address, struct cuda_pointer *pointer);

/* The processor can touch managed memory, but each touch would take a page away from the GPU. */
static inline bool cuda_is_far(const struct cuda_pointer *pointer)
{
	return pointer->type == MEMORY_OF_DEVICE || pointer->managed;
}
