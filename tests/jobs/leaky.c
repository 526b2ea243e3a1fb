/*
 * leaky [daemon|abrupt|clean|library PATH]: leaks a PD, and is refused a CQ. A daemon first closes
 * every descriptor and leaves its directory; an abrupt one ends without its exit handlers. With
 * `library`, careless.c adds its own bugs.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int use_library(const char *path, struct ibv_pd *pd)
{
	int (*be_careless)(struct ibv_pd *) = dlsym(dlopen(path, RTLD_NOW), "be_careless");

	return be_careless ? be_careless(pd) : 1;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;

	if (!context)
		return 1;
	if (!strcmp(mode, "daemon")) {
		closefrom(0);
		if (chdir("/"))
			return 1;
	}

	struct ibv_pd *pd = ibv_alloc_pd(context);

	if (!pd || ibv_create_cq(context, -1, NULL, NULL, 0))
		return 1;
	if (!strcmp(mode, "library") && use_library(argv[2], pd))
		return 1;
	if (!strcmp(mode, "clean"))
		ibv_dealloc_pd(pd);
	if (!strcmp(mode, "abrupt"))
		_exit(ibv_close_device(context));
	ibv_free_device_list(devices);
	/* It stays in stdio's buffer until the very end. */
	printf("done");
	return 0;
}
