/* With --gpudirect, where in the PCI tree the devices lie: in the slot beside a GPU. */
#pragma once

#include <string.h>

#include "base/base.h"

#define GPUDIRECT_VARIABLE "URNIC_GPUDIRECT"
#define PCI_DEVICES "/sys/devices/pci"
/* It has room for a GPU behind five bridges. */
#define GPU_PATH_SIZE 104

/* Whether it is a PCI function's own directory. The agent makes directories by it. */
static inline bool gpu_path_is_sound(const char *path)
{
	size_t length = strnlen(path, GPU_PATH_SIZE), start = strlen(PCI_DEVICES);

	return length < GPU_PATH_SIZE && !strncmp(path, PCI_DEVICES, start) &&
	       start + strspn(path + start, "0123456789abcdef:./") == length &&
	       strchr(path + start, '/') && !strstr(path, "/.") && !strstr(path, "//") &&
	       path[length - 1] != '/';
}

/* How much of that path names what our bridges hang from: the GPU's switch, or else its root. */
static inline size_t gpu_path_stem(const char *path)
{
	const char *root_end = strchr(path + strlen(PCI_DEVICES), '/'),
		   *port_end = strrchr(path, '/');

	if (port_end != root_end)
		port_end = memrchr(path, '/', (size_t)(port_end - path));
	return (size_t)(port_end - path);
}
