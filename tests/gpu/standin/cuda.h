/*
 * A stand-in for libcuda, for tests without a GPU. It is as hard as CUDA's documentation allows:
 *
 * - The processor faults on device addresses. Freed ones are given out again at once.
 * - Copies are slow and asynchronous, and land from their last bytes to their first.
 * - A blocking stream waits for the default one. Whatever frees or pins waits for all streams.
 * - While a graph is captured, a call that is not safe spoils it, unless its thread is relaxed.
 * - Nothing works in a forked child, or once exit() has reached the driver.
 * - What would be undefined, such as the use of a dead context's stream, aborts.
 *
 * A kernel is a function of the test's. It runs on its stream's thread.
 *
 * With STANDIN_EVERYWHERE set, the driver starts by itself, and takes all of the process's memory
 * for managed memory. So any program that has it preloaded moves its bytes by the GPU's copies.
 * Their count is added to the file that the variable names.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	CU_OK = 0,
	CU_INVALID_VALUE = 1,
	CU_OUT_OF_MEMORY = 2,
	CU_NOT_INITIALIZED = 3,
	CU_DEINITIALIZED = 4,
	CU_INVALID_DEVICE = 101,
	CU_INVALID_CONTEXT = 201,
	CU_NOT_FOUND = 500,
	CU_NOT_READY = 600,
	CU_ILLEGAL_ADDRESS = 700,
	CU_CONTEXT_IS_DESTROYED = 709,
	CU_ALREADY_REGISTERED = 712,
	CU_NOT_SUPPORTED = 801,
	CU_CAPTURE_UNSUPPORTED = 900,
	CU_CAPTURE_INVALIDATED = 901,
};

#define CU_NON_BLOCKING 1
#define CU_CAPTURE_GLOBAL 0
#define CU_GRANULARITY (2UL << 20)
/* The first sees a card's writes in order, as Hopper does. The second needs a flush. */
#define CU_DEVICES 2

struct cu_context;
struct cu_event;
struct cu_stream;

/* The start of CUmemAllocationProp. */
struct cu_properties {
	int type, handle_types, location_type, device;
	void *unused[2];
};

/* The tests' own. */

/* Where a kernel finds the bytes of a device address. */
void *standin_bytes(uint64_t address);
void standin_launch(struct cu_stream *stream, void (*kernel)(void *argument), void *argument);
/* While it is set, no asynchronous copy ends. */
void standin_pause(bool paused);
/* The next asynchronous copy fails, and leaves its context with this error for good. */
void standin_fail(int result);
/* A thread that enters cuMemcpyHtoDAsync_v2, cuMemUnmap or cuDevicePrimaryCtxRelease_v2 stays there
 * while this names its call. */
void standin_hold(const char *call);

struct standin_counts {
	unsigned long begun, ended; /* asynchronous copies */
	unsigned long pageable;	    /* those of them whose host memory was not pinned */
	unsigned long contexts;	    /* that are alive */
	unsigned long held;	    /* threads, by standin_hold() */
};

struct standin_counts standin_counts(void);

/* CUDA's. */

int cuInit(unsigned int flags);
int cuDriverGetVersion(int *version);
int cuGetErrorName(int result, const char **name);
int cuGetErrorString(int result, const char **text);
int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
			int *status);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetCount(int *count);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDeviceGetName(char *name, int size, int device);
int cuDeviceGetUuid_v2(char uuid[16], int device);
int cuDeviceTotalMem_v2(size_t *bytes, int device);

int cuDevicePrimaryCtxRetain(struct cu_context **context, int device);
int cuDevicePrimaryCtxRelease(int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuDevicePrimaryCtxReset(int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuDevicePrimaryCtxGetState(int device, unsigned int *flags, int *active);
int cuCtxCreate_v2(struct cu_context **context, unsigned int flags, int device);
int cuCtxDestroy_v2(struct cu_context *context);
int cuCtxGetCurrent(struct cu_context **context);
int cuCtxSetCurrent(struct cu_context *context);
int cuCtxPushCurrent_v2(struct cu_context *context);
int cuCtxPopCurrent_v2(struct cu_context **context);
int cuCtxGetDevice(int *device);
int cuCtxGetId(struct cu_context *context, unsigned long long *id);
int cuCtxGetStreamPriorityRange(int *least, int *greatest);
int cuCtxSynchronize(void);

int cuMemAlloc_v2(uint64_t *address, size_t size);
int cuMemAllocManaged(uint64_t *address, size_t size, unsigned int flags);
int cuMemFree_v2(uint64_t address);
/* These take any allocation of cuMemAlloc()'s, and free it at once. A module is its one variable.
 */
int cuMemFreeAsync(uint64_t address, struct cu_stream *stream);
int cuMemFreeAsync_ptsz(uint64_t address, struct cu_stream *stream);
int cuIpcCloseMemHandle(uint64_t address);
int cuModuleUnload(void *module);
int cuLibraryUnload(void *library);
int cuMemHostAlloc(void **address, size_t size, unsigned int flags);
int cuMemFreeHost(void *address);
int cuMemHostRegister_v2(void *address, size_t size, unsigned int flags);
int cuMemHostUnregister(void *address);
int cuMemGetAllocationGranularity(size_t *size, const struct cu_properties *properties, int option);
int cuMemAddressReserve(uint64_t *address, size_t size, size_t alignment, uint64_t hint,
			unsigned long long flags);
int cuMemAddressFree(uint64_t address, size_t size);
int cuMemCreate(unsigned long long *handle, size_t size, const struct cu_properties *properties,
		unsigned long long flags);
int cuMemRelease(unsigned long long handle);
int cuMemMap(uint64_t address, size_t size, size_t offset, unsigned long long handle,
	     unsigned long long flags);
int cuMemUnmap(uint64_t address, size_t size);
int cuMemSetAccess(uint64_t address, size_t size, const void *rights, size_t count);
int cuMemGetAddressRange_v2(uint64_t *start, size_t *size, uint64_t address);
int cuMemGetHandleForAddressRange(void *handle, uint64_t address, size_t size, int type,
				  unsigned long long flags);
int cuPointerGetAttribute(void *value, int attribute, uint64_t address);
int cuPointerGetAttributes(unsigned int count, const int *attributes, void **values,
			   uint64_t address);
int cuPointerSetAttribute(const void *value, int attribute, uint64_t address);

int cuStreamCreate(struct cu_stream **stream, unsigned int flags);
int cuStreamCreateWithPriority(struct cu_stream **stream, unsigned int flags, int priority);
int cuStreamDestroy_v2(struct cu_stream *stream);
int cuStreamSynchronize(struct cu_stream *stream);
int cuStreamBeginCapture_v2(struct cu_stream *stream, int mode);
int cuStreamEndCapture(struct cu_stream *stream, void **graph);
int cuThreadExchangeStreamCaptureMode(int *mode);
int cuEventCreate(struct cu_event **event, unsigned int flags);
int cuEventDestroy_v2(struct cu_event *event);
int cuEventRecord(struct cu_event *event, struct cu_stream *stream);
int cuEventQuery(struct cu_event *event);

int cuMemcpy(uint64_t to, uint64_t from, size_t size);
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size);
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size);
int cuMemcpyAsync(uint64_t to, uint64_t from, size_t size, struct cu_stream *stream);
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size, struct cu_stream *stream);
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, struct cu_stream *stream);
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, struct cu_stream *stream);
int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t size);
