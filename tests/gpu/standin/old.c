/* A libcuda that is too old for urnic. It can only say that every address is a GPU's. */
#include "cuda.h"

#define MEMORY_TYPE 2
#define OF_DEVICE 2

int cuPointerGetAttributes(unsigned int count, const int *attributes, void **values,
			   uint64_t address)
{
	(void)address;
	for (unsigned int i = 0; i < count; i++)
		if (attributes[i] == MEMORY_TYPE)
			*(unsigned int *)values[i] = OF_DEVICE;
	return 0;
}
