/* What only perftest and UCX call. The stand-in shares nothing between processes, and has no pools.
 */
#include "cuda.h"

#define DEFINE(name, ...)      \
	int name(__VA_ARGS__); \
	int name(__VA_ARGS__)

#define UNSUPPORTED(name)                \
	DEFINE(name, void)               \
	{                                \
		return CU_NOT_SUPPORTED; \
	}

DEFINE(cuMemAllocHost_v2, void **address, size_t size)
{
	return cuMemHostAlloc(address, size, 0);
}

DEFINE(cuMemcpyDtoD_v2, uint64_t to, uint64_t from, size_t size)
{
	return cuMemcpy(to, from, size);
}

UNSUPPORTED(cuDeviceGetByPCIBusId)
UNSUPPORTED(cuIpcGetMemHandle)
UNSUPPORTED(cuIpcOpenMemHandle_v2)
UNSUPPORTED(cuMemExportToShareableHandle)
UNSUPPORTED(cuMemGetAllocationPropertiesFromHandle)
UNSUPPORTED(cuMemImportFromShareableHandle)
UNSUPPORTED(cuMemPoolDestroy)
UNSUPPORTED(cuMemPoolExportPointer)
UNSUPPORTED(cuMemPoolExportToShareableHandle)
UNSUPPORTED(cuMemPoolImportFromShareableHandle)
UNSUPPORTED(cuMemPoolImportPointer)
UNSUPPORTED(cuMemPoolSetAccess)
UNSUPPORTED(cuMemRangeGetAttribute)
UNSUPPORTED(cuMemRetainAllocationHandle)
UNSUPPORTED(cuStreamAddCallback)
