/*
 * Loads ISA-L for the one function that we use. As a dependency of the preload, it would take the
 * place of a program's own copy, and its symbols would hide those of the program's plugins.
 */
#include <dlfcn.h>
#include <stdlib.h>

#include "base/crc.h"
#include "base/log.h"

/* As ISA-L declares it. This definition is not exported. */
uint32_t crc32_gzip_refl(uint32_t crc, const unsigned char *bytes, uint64_t length);

static __typeof__(crc32_gzip_refl) *chosen;

static uint32_t crc_by_bits(uint32_t crc, const unsigned char *bytes, uint64_t length)
{
	crc = ~crc;
	for (uint64_t at = 0; at < length; at++)
		crc = crc_multiply(CRC_ONE >> 8, crc ^ bytes[at]);
	return ~crc;
}

static COLD __typeof__(chosen) choose(void)
{
	void *library = dlopen("libisal.so.2", RTLD_NOW | RTLD_LOCAL);
	__typeof__(chosen) found = library ? dlsym(library, "crc32_gzip_refl") : NULL;

	if (!found) {
		complain("ISA-L does not load (%s), so checksums are slow; install libisal2",
			 dlerror());
		found = crc_by_bits;
	}
	store_release(&chosen, found);
	return found;
}

/*
 * Only these options sum bytes, and they do it under locks, where loading a library is unsafe. By
 * now the loader has found the program's own libraries.
 */
static __attribute__((constructor)) void choose_early(void)
{
	if (getenv("URNIC_NETDEV") || getenv("URNIC_CAPTURE") || getenv("URNIC_CHECK") ||
	    getenv("URNIC_ERROR_EXITCODE"))
		choose();
}

uint32_t crc32_gzip_refl(uint32_t crc, const unsigned char *bytes, uint64_t length)
{
	return (load_acquire(&chosen) ?: choose())(crc, bytes, length);
}
