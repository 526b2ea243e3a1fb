/* The driver's life, its devices and their contexts. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "state.h"

#define VERSION 13000
#define STACK_DEPTH 16

pthread_mutex_t standin_mutex = PTHREAD_MUTEX_INITIALIZER;
struct standin_counts counts;

static pid_t started_in;
static bool ended;
static unsigned long long last_id;
static struct cu_context primaries[CU_DEVICES], others[256];
static size_t others_used;
static __thread struct cu_context *stack[STACK_DEPTH];
static __thread int depth;

int driver_state(void)
{
	if (ended)
		return CU_DEINITIALIZED;
	return started_in == getpid() ? CU_OK : CU_NOT_INITIALIZED;
}

struct cu_context *current_context(void)
{
	return depth ? stack[depth - 1] : NULL;
}

int context_state(void)
{
	TRY(driver_state());
	if (!current_context())
		return CU_INVALID_CONTEXT;
	return current_context()->id ? current_context()->error : CU_CONTEXT_IS_DESTROYED;
}

static int device_state(int device)
{
	TRY(driver_state());
	return device >= 0 && device < CU_DEVICES ? CU_OK : CU_INVALID_DEVICE;
}

static void end_driver(void)
{
	LOCKED;
	ended = true;
}

static void lock(void)
{
	pthread_mutex_lock(&standin_mutex);
}

static void unlock(void)
{
	pthread_mutex_unlock(&standin_mutex);
}

int cuInit(unsigned int flags)
{
	LOCKED;
	if (!started_in && !flags) {
		started_in = getpid();
		atexit(end_driver);
		pthread_atfork(lock, unlock, unlock);
	}
	return driver_state();
}

struct standin_counts standin_counts(void)
{
	LOCKED;
	return counts;
}

int cuDriverGetVersion(int *version)
{
	*version = VERSION;
	return CU_OK;
}

int cuGetErrorName(int result, const char **name)
{
	switch (result) {
#define NAME(name_)                           \
	case CU_##name_:                      \
		*name = "CUDA_ERROR_" #name_; \
		return CU_OK
		NAME(INVALID_VALUE);
		NAME(OUT_OF_MEMORY);
		NAME(NOT_INITIALIZED);
		NAME(DEINITIALIZED);
		NAME(INVALID_DEVICE);
		NAME(INVALID_CONTEXT);
		NAME(NOT_FOUND);
		NAME(NOT_READY);
		NAME(ILLEGAL_ADDRESS);
		NAME(CONTEXT_IS_DESTROYED);
		NAME(NOT_SUPPORTED);
#undef NAME
	default:
		*name = NULL;
		return CU_INVALID_VALUE;
	}
}

int cuGetErrorString(int result, const char **text)
{
	return cuGetErrorName(result, text);
}

/* From CUDA 11 on, a name stands for its newest version. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status)
{
	void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	char newer[100];

	(void)flags;
	snprintf(newer, sizeof(newer), "%s_v2", name);
	*function = dlsym(self, version < 11000 ? name : newer);
	if (!*function)
		*function = dlsym(self, version < 11000 ? newer : name);
	if (status)
		*status = !*function;
	return *function ? CU_OK : CU_NOT_FOUND;
}

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
	return cuGetProcAddress_v2(name, function, version, flags, NULL);
}

int cuDeviceGet(int *device, int ordinal)
{
	LOCKED;
	*device = ordinal;
	return device_state(ordinal);
}

int cuDeviceGetCount(int *count)
{
	LOCKED;
	*count = CU_DEVICES;
	return driver_state();
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	enum {
		PCI_BUS = 33,
		UNIFIED_ADDRESSING = 41,
		COMPUTE_MAJOR = 75,
		MANAGED_MEMORY = 83,
		VIRTUAL_MEMORY = 102,
		RDMA_WITH_VIRTUAL_MEMORY = 110,
		RDMA = 116,
		WRITES_ORDERING = 118,
		DMABUF = 124,
	};

	LOCKED;
	TRY(device_state(device));
	if (attribute == PCI_BUS)
		*value = 0xe0 + device;
	else if (attribute == COMPUTE_MAJOR)
		*value = device ? 8 : 9;
	else if (attribute == WRITES_ORDERING)
		*value = device ? 0 : 100;
	else
		*value = attribute == UNIFIED_ADDRESSING || attribute == MANAGED_MEMORY ||
			 attribute == VIRTUAL_MEMORY || attribute == RDMA_WITH_VIRTUAL_MEMORY ||
			 attribute == RDMA || attribute == DMABUF;
	return CU_OK;
}

int cuDeviceGetName(char *name, int size, int device)
{
	snprintf(name, (size_t)size, "Stand-in %d", device);
	return CU_OK;
}

int cuDeviceGetUuid_v2(char uuid[16], int device)
{
	memset(uuid, 'a' + device, 16);
	return CU_OK;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
	(void)device;
	*bytes = 1UL << 30;
	return CU_OK;
}

static void begin_context(struct cu_context *context, int device)
{
	*context = (struct cu_context){ .device = device,
					.id = ++last_id,
					.retained = context->retained };
	counts.contexts++;
}

static void end_context(struct cu_context *context)
{
	if (!context->id)
		return;
	await_device(context->device);
	end_streams(context);
	free_allocations(context);
	context->id = 0;
	counts.contexts--;
}

int cuDevicePrimaryCtxRetain(struct cu_context **context, int device)
{
	LOCKED;
	TRY(device_state(device));
	*context = &primaries[device];
	if (!primaries[device].id)
		begin_context(*context, device);
	primaries[device].retained++;
	return CU_OK;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
	stay_if_held(__func__);
	LOCKED;
	TRY(device_state(device));
	if (!primaries[device].retained)
		return CU_INVALID_CONTEXT;
	if (!--primaries[device].retained)
		end_context(&primaries[device]);
	return CU_OK;
}

int cuDevicePrimaryCtxReset_v2(int device)
{
	LOCKED;
	TRY(device_state(device));
	end_context(&primaries[device]);
	return CU_OK;
}

int cuDevicePrimaryCtxRelease(int device)
{
	return cuDevicePrimaryCtxRelease_v2(device);
}

int cuDevicePrimaryCtxReset(int device)
{
	return cuDevicePrimaryCtxReset_v2(device);
}

int cuDevicePrimaryCtxGetState(int device, unsigned int *flags, int *active)
{
	LOCKED;
	TRY(device_state(device));
	*flags = 0;
	*active = primaries[device].id != 0;
	return CU_OK;
}

static int push(struct cu_context *context)
{
	if (depth == STACK_DEPTH || !context)
		return CU_INVALID_VALUE;
	stack[depth++] = context;
	return CU_OK;
}

int cuCtxCreate_v2(struct cu_context **context, unsigned int flags, int device)
{
	LOCKED;
	(void)flags;
	TRY(device_state(device));
	if (others_used == sizeof(others) / sizeof(*others))
		return CU_OUT_OF_MEMORY;
	*context = &others[others_used++];
	begin_context(*context, device);
	return push(*context);
}

int cuCtxDestroy_v2(struct cu_context *context)
{
	LOCKED;
	TRY(driver_state());
	end_context(context);
	depth -= current_context() == context;
	return CU_OK;
}

int cuCtxGetCurrent(struct cu_context **context)
{
	LOCKED;
	*context = current_context();
	return driver_state();
}

int cuCtxSetCurrent(struct cu_context *context)
{
	LOCKED;
	TRY(driver_state());
	depth -= depth > 0;
	return context ? push(context) : CU_OK;
}

int cuCtxPushCurrent_v2(struct cu_context *context)
{
	LOCKED;
	TRY(driver_state());
	return push(context);
}

int cuCtxPopCurrent_v2(struct cu_context **context)
{
	LOCKED;
	TRY(driver_state());
	if (!depth)
		return CU_INVALID_CONTEXT;
	depth--;
	if (context)
		*context = stack[depth];
	return CU_OK;
}

int cuCtxGetDevice(int *device)
{
	LOCKED;
	TRY(context_state());
	*device = current_context()->device;
	return CU_OK;
}

int cuCtxGetId(struct cu_context *context, unsigned long long *id)
{
	LOCKED;
	TRY(driver_state());
	if (!context)
		context = current_context();
	if (!context)
		return CU_INVALID_CONTEXT;
	*id = context->id;
	return *id ? CU_OK : CU_CONTEXT_IS_DESTROYED;
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
	LOCKED;
	*least = 0;
	*greatest = -5;
	return context_state();
}

int cuCtxSynchronize(void)
{
	LOCKED;
	TRY(context_state());
	TRY(refuse_in_capture());
	await_device(current_context()->device);
	return context_state();
}
