/* Finds the objects that need a library, and their entries in the global offset table. */
#include "shim/imports.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/lock.h"
#include "base/sys.h"
#include "shim/symbols.h"

#if defined(__x86_64__)
#define FOR_CALL R_X86_64_JUMP_SLOT
#define FOR_ADDRESS R_X86_64_GLOB_DAT
#elif defined(__aarch64__)
#define FOR_CALL R_AARCH64_JUMP_SLOT
#define FOR_ADDRESS R_AARCH64_GLOB_DAT
#endif

struct importer {
	char path[PATH_MAX]; /* empty for the program itself */
	uintptr_t base;
	uintptr_t sealed, sealed_end; /* the pages that the loader has made read-only */
};

struct search {
	const struct redirection *redirection;
	struct importer *importer;
	uintptr_t after; /* importers are found in the order of their dynamic sections */
	uintptr_t found;
	unsigned long long loads;
};

static void *open_loaded(const char *path)
{
	return dlopen(*path ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
}

static void *look_in(const char *path, const char *name)
{
	void *handle = open_loaded(path), *found = handle ? dlsym(handle, name) : NULL;

	if (handle)
		dlclose(handle);
	dlerror();
	return found;
}

void *binding_of(const char *path, const char *name)
{
	return look_in("", name) ?: look_in(path, name);
}

static const ElfW(Phdr) * segment_of(const struct dl_phdr_info *info, uint32_t type)
{
	static const ElfW(Phdr) none;

	for (int i = 0; i < info->dlpi_phnum; i++)
		if (info->dlpi_phdr[i].p_type == type)
			return &info->dlpi_phdr[i];
	return &none;
}

static int consider(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct search *search = argument;
	const ElfW(Phdr) *dynamic = segment_of(info, PT_DYNAMIC);
	const ElfW(Phdr) *relro = segment_of(info, PT_GNU_RELRO);
	uintptr_t at = info->dlpi_addr + dynamic->p_vaddr, page = (uintptr_t)getpagesize();
	struct link_map object = { .l_addr = info->dlpi_addr, .l_ld = (void *)at };

	(void)size;
	search->loads = search->loads ?: info->dlpi_adds;
	if (search->loads == load_acquire(&search->redirection->loads))
		return 1;
	if (!dynamic->p_type || at <= search->after || (search->found && at > search->found) ||
	    !object_names(&object, DT_NEEDED, search->redirection->library))
		return 0;
	search->found = at;
	snprintf(search->importer->path, PATH_MAX, "%s", info->dlpi_name);
	search->importer->base = info->dlpi_addr;
	search->importer->sealed = (info->dlpi_addr + relro->p_vaddr) / page * page;
	search->importer->sealed_end =
		(info->dlpi_addr + relro->p_vaddr + relro->p_memsz) / page * page;
	return 0;
}

static void set_entry(const struct importer *importer, void **entry, void *hook)
{
	static struct mutex mutex = MUTEX_INIT(RANK_GPU);
	uintptr_t size = (uintptr_t)getpagesize(), page = (uintptr_t)entry / size * size;
	bool sealed = page >= importer->sealed && page < importer->sealed_end;

	mutex_lock(&mutex);
	if (!sealed || !syscall(SYS_mprotect, page, size, PROT_READ | PROT_WRITE))
		store_release(entry, hook);
	if (sealed)
		syscall(SYS_mprotect, page, size, PROT_READ);
	mutex_unlock(&mutex);
}

static void redirect_table(const struct redirection *redirection, const struct importer *importer,
			   const struct link_map *object, int table, int table_size)
{
	const ElfW(Rela) *relocations = object_table(object, table);
	const ElfW(Sym) *symbols = object_table(object, DT_SYMTAB);
	const char *strings = object_table(object, DT_STRTAB);
	size_t count = object_value(object, table_size) / sizeof(*relocations);

	for (size_t i = 0; i < count; i++) {
		const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
		uint64_t type = ELF64_R_TYPE(relocations[i].r_info);
		const char *name = strings + symbol->st_name;

		if ((type != FOR_CALL && type != FOR_ADDRESS) || symbol->st_shndx != SHN_UNDEF ||
		    !redirection->may_hook(name))
			continue;

		void **entry = (void **)(object->l_addr + relocations[i].r_offset);
		void *function = load_relaxed(entry);

		/* Until the first call, a lazy entry leads back into its own object. */
		if (object_at(function) == object)
			function = binding_of(importer->path, name);

		void *hook = redirection->hook_for(name, function);

		if (hook)
			set_entry(importer, entry, hook);
	}
}

/* With a handle, the object is fully loaded, and stays. */
static void redirect_object(const struct redirection *redirection, const struct importer *importer)
{
	void *handle = open_loaded(importer->path);
	struct link_map *object = NULL;

	if (handle && !dlinfo(handle, RTLD_DI_LINKMAP, &object) &&
	    object->l_addr == importer->base) {
		redirect_table(redirection, importer, object, DT_JMPREL, DT_PLTRELSZ);
		redirect_table(redirection, importer, object, DT_RELA, DT_RELASZ);
	}
	if (handle)
		dlclose(handle);
	dlerror();
}

/* One at a time, since dlopen() must not be called from within dl_iterate_phdr(). */
void redirect_imports(struct redirection *redirection)
{
	struct importer importer;
	struct search search = { .redirection = redirection, .importer = &importer };

	while (!dl_iterate_phdr(consider, &search) && search.found) {
		redirect_object(redirection, &importer);
		search.after = search.found;
		search.found = 0;
	}
	store_release(&redirection->loads, search.loads);
}
