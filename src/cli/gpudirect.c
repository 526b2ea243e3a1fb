/* Finds the GPU that the devices are to lie beside, and gives NCCL and CUDA their defaults. */
#include "cli/gpudirect.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "abi/settings.h"
#include "base/log.h"
#include "base/sys.h"

#define PCI_FUNCTIONS "/sys/bus/pci/devices/"
#define NVIDIA "0x10de"
#define DISPLAY_CLASS "0x03"

const char *const gpudirect_variables[] = { "NCCL_NET_GDR_LEVEL", "NCCL_PROTO",
					    "CUDA_MODULE_LOADING", NULL };

static const char *const defaults[] = {
	/* No slot is near enough for NCCL where the GPU has no switch, as in most clouds. */
	"SYS",
	/* That protocol needs each 128 bytes to land as one, which a copy does not promise. */
	"^LL128",
	/* While CUDA loads a kernel, it holds up our copies until the running kernels have ended.
	 */
	"EAGER",
};

static bool attribute_begins(const char *function, const char *name, const char *start)
{
	char path[PATH_MAX], text[32];

	snprintf(path, sizeof(path), "%s/%s", function, name);
	return sys_read_file(path, text, sizeof(text)) > 0 && !strncmp(text, start, strlen(start));
}

static bool take_place(const char *function)
{
	char path[PATH_MAX];

	return realpath(function, path) && gpu_path_is_sound(path) &&
	       !setenv(GPUDIRECT_VARIABLE, path, 1);
}

/* Without one, the devices have a PCI domain of their own. */
static void take_first_gpu(void)
{
	glob_t found = { 0 };

	glob(PCI_FUNCTIONS "*", 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		if (attribute_begins(found.gl_pathv[i], "vendor", NVIDIA) &&
		    attribute_begins(found.gl_pathv[i], "class", DISPLAY_CLASS) &&
		    take_place(found.gl_pathv[i]))
			break;
	globfree(&found);
}

bool gpudirect_resolve(void)
{
	char function[sizeof(PCI_FUNCTIONS) + GPU_PATH_SIZE], gpu[GPU_PATH_SIZE] = "";
	bool on = false;

	/* The settings say what is wrong with a value. */
	if (!settings_read_gpudirect(getenv(GPUDIRECT_VARIABLE) ?: "", &on, gpu) || !on)
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(defaults); i++)
		setenv(gpudirect_variables[i], defaults[i], 0);
	if (!*gpu)
		take_first_gpu();
	if (!*gpu || *gpu == '/')
		return true;
	snprintf(function, sizeof(function), PCI_FUNCTIONS "%s", gpu);
	if (take_place(function))
		return true;
	log_line(
		"--gpudirect: this machine has no PCI device %s; `nvidia-smi` shows each GPU's Bus-Id",
		gpu);
	return false;
}
