/* Finds the file that an address belongs to. */
#include "base/loaded.h"

#include <errno.h>

struct search {
	uintptr_t address; /* becomes the offset in the file */
	const char *file;
};

bool loaded_holds(const struct dl_phdr_info *object, uintptr_t address)
{
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD &&
		    address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
			return true;
	}
	return false;
}

static int search_object(struct dl_phdr_info *object, size_t size, void *argument)
{
	struct search *search = argument;

	(void)size;
	if (!loaded_holds(object, search->address))
		return 0;
	search->address -= object->dlpi_addr;
	search->file = *object->dlpi_name ? object->dlpi_name : program_invocation_name;
	return 1;
}

/* Not by dladdr(), which waits for a library's constructor, and that may be waiting for us. */
const char *loaded_file_at(uintptr_t *address)
{
	struct search search = { .address = *address, .file = "?" };

	dl_iterate_phdr(search_object, &search);
	*address = search.address;
	return search.file;
}
