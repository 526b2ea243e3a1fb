/*
 * Leads dlopen("libibverbs.so") to this library. Any other call must be passed on by a jump: the
 * loader finds the caller's RUNPATH through the return address. The build makes sure of that.
 */
#include <string.h>

#include "shim/next.h"

static __attribute__((noinline)) const char *redirect(const char *file)
{
	static const char stem[] = "libibverbs.so";
	const char *slash = file ? strrchr(file, '/') : NULL;
	Dl_info self;

	if (file && !strncmp(slash ? slash + 1 : file, stem, sizeof(stem) - 1) &&
	    dladdr(stem, &self))
		return self.dli_fname;
	return file;
}

EXPORT __attribute__((no_profile_instrument_function)) void *dlopen(const char *file, int mode)
{
	return NEXT(dlopen)(redirect(file), mode);
}
