/* Finds the file that an address belongs to. */
#include "base/loaded.h"

#include <errno.h>
#include <link.h>

struct search {
	uintptr_t address; /* becomes the offset in the file */
	const char *file;
};

static int search_object(struct dl_phdr_info *object, size_t size, void *argument)
{
	struct search *search = argument;

	(void)size;
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD &&
		    search->address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
			search->address -= object->dlpi_addr;
			search->file =
				*object->dlpi_name ? object->dlpi_name : program_invocation_name;
			return 1;
		}
	}
	return 0;
}

/* Not by dladdr(), which waits for a library's constructor, and that may be waiting for us. */
const char *loaded_file_at(uintptr_t *address)
{
	struct search search = { .address = *address, .file = "?" };

	dl_iterate_phdr(search_object, &search);
	*address = search.address;
	return search.file;
}
