/* A stand-in for libcudart, with what ucx_perftest calls. The real one needs the real driver. */
#include "cuda.h"

#define DEFINE(name, ...)      \
	int name(__VA_ARGS__); \
	int name(__VA_ARGS__)

DEFINE(cudaGetDeviceCount, int *count)
{
	return cuInit(0) ?: cuDeviceGetCount(count);
}

DEFINE(cudaSetDevice, int device)
{
	struct cu_context *context;

	return cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, device) ?: cuCtxSetCurrent(context);
}

static int start(void)
{
	struct cu_context *context = NULL;

	return !cuCtxGetCurrent(&context) && context ? CU_OK : cudaSetDevice(0);
}

DEFINE(cudaDeviceSynchronize, void)
{
	return start() ?: cuCtxSynchronize();
}

DEFINE(cudaMalloc, uint64_t *address, size_t size)
{
	return start() ?: cuMemAlloc_v2(address, size);
}

DEFINE(cudaMallocManaged, uint64_t *address, size_t size, unsigned int flags)
{
	return start() ?: cuMemAllocManaged(address, size, flags);
}

DEFINE(cudaFree, uint64_t address)
{
	return start() ?: address ? cuMemFree_v2(address) : CU_OK;
}

DEFINE(cudaHostAlloc, void **address, size_t size, unsigned int flags)
{
	return start() ?: cuMemHostAlloc(address, size, flags);
}

DEFINE(cudaFreeHost, void *address)
{
	return start() ?: cuMemFreeHost(address);
}

DEFINE(cudaHostGetDevicePointer, void **device, void *host, unsigned int flags)
{
	*device = host;
	return flags ? CU_INVALID_VALUE : CU_OK;
}

DEFINE(cudaMemcpy, uint64_t to, uint64_t from, size_t size, int direction)
{
	(void)direction;
	return start() ?: cuMemcpy(to, from, size);
}

DEFINE(cudaMemset, uint64_t address, int value, size_t size)
{
	return start() ?: cuMemsetD8_v2(address, (unsigned char)value, size);
}

DEFINE(cudaGetSymbolSize, void)
{
	return CU_NOT_SUPPORTED;
}

DEFINE(cudaGetLastError, void)
{
	return CU_OK;
}

const char *cudaGetErrorString(int result);
const char *cudaGetErrorString(int result)
{
	const char *name;

	return cuGetErrorName(result, &name) ? "unknown" : name;
}

/* A library with kernels names them as it loads. None of them can be launched. */
#define IGNORED(name, result)                            \
	int ignore_##name(void) __asm__("__cuda" #name); \
	int ignore_##name(void)                          \
	{                                                \
		return result;                           \
	}

IGNORED(RegisterFatBinary, CU_OK)
IGNORED(RegisterFatBinaryEnd, CU_OK)
IGNORED(UnregisterFatBinary, CU_OK)
IGNORED(RegisterFunction, CU_OK)
IGNORED(GetKernel, CU_NOT_SUPPORTED)
IGNORED(PushCallConfiguration, CU_NOT_SUPPORTED)
IGNORED(PopCallConfiguration, CU_NOT_SUPPORTED)
IGNORED(LaunchKernel, CU_NOT_SUPPORTED)
