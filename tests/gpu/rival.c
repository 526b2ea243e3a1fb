/* A library that is not libcuda, and defines the names that plugin.c calls. */
#define DEFINE(name)       \
	int name(void);    \
	int name(void)     \
	{                  \
		return -1; \
	}

DEFINE(cuMemFree_v2)
DEFINE(cuMemUnmap)
DEFINE(cuMemFreeAsync)
DEFINE(cuMemFreeAsync_ptsz)
DEFINE(cuIpcCloseMemHandle)
DEFINE(cuModuleUnload)
DEFINE(cuLibraryUnload)
DEFINE(cuCtxDestroy_v2)
DEFINE(cuDevicePrimaryCtxReset_v2)
DEFINE(cuDevicePrimaryCtxRelease_v2)
