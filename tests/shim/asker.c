/* A plugin that is linked to libibverbs, and looks symbols up from its own place. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

void ask(void *handle, const char *name, const char *version, void **found);

/* The store keeps the lookup from being a jump, which would hide who asks. */
void ask(void *handle, const char *name, const char *version, void **found)
{
	*found = version ? dlvsym(handle, name, version) : dlsym(handle, name);
}

/* A verb of the plugin's own, as a mock has. */
int ibv_fork_init(void)
{
	return ibv_rate_to_mult(IBV_RATE_10_GBPS);
}
