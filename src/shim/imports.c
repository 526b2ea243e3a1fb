/* Finds the loaded objects' imports, and their entries in the global offset table. */
#include "shim/imports.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include "base/loaded.h"
#include "base/sys.h"
#include "shim/symbols.h"

#if defined(__x86_64__)
#define FOR_CALL R_X86_64_JUMP_SLOT
#define FOR_ADDRESS R_X86_64_GLOB_DAT
#elif defined(__aarch64__)
#define FOR_CALL R_AARCH64_JUMP_SLOT
#define FOR_ADDRESS R_AARCH64_GLOB_DAT
#endif

static const ElfW(Phdr) * segment_of(const struct dl_phdr_info *info, uint32_t type)
{
	static const ElfW(Phdr) none;

	for (int i = 0; i < info->dlpi_phnum; i++)
		if (info->dlpi_phdr[i].p_type == type)
			return &info->dlpi_phdr[i];
	return &none;
}

/* As much of it as shim/symbols.h reads. */
static struct link_map object_of(const struct dl_phdr_info *info)
{
	const ElfW(Phdr) *dynamic = segment_of(info, PT_DYNAMIC);

	return (struct link_map){ .l_addr = info->dlpi_addr,
				  .l_ld = dynamic->p_type
						  ? (void *)(info->dlpi_addr + dynamic->p_vaddr)
						  : NULL };
}

struct question {
	const char *stem, *name;
	const void *function;
};

static int is_defined_here(struct dl_phdr_info *info, size_t size, void *argument)
{
	const struct question *question = argument;
	struct link_map object = object_of(info);

	(void)size;
	return object_names(&object, DT_SONAME, question->stem) &&
	       object_function(&object, question->name, NULL) == question->function;
}

bool library_defines(const char *stem, const char *name, const void *function)
{
	struct question question = { .stem = stem, .name = name, .function = function };

	return function && loaded_walk(is_defined_here, &question);
}

static int is_rival(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct question *question = argument;
	struct link_map object = object_of(info);
	void *function = object_function(&object, question->name, NULL);

	(void)size;
	if (function && !question->function) {
		question->function = function;
		return false;
	}
	return function != NULL;
}

void *sole_definition(const char *name)
{
	struct question question = { .name = name };

	return loaded_walk(is_rival, &question) ? NULL : (void *)question.function;
}

struct pass {
	struct redirection *redirection;
	unsigned long long loads;
	bool unfinished; /* an entry is left for the next time */
};

/* The loader has made the whole pages of the RELRO segment read-only. */
static void set_entry(const struct dl_phdr_info *info, void **entry, void *hook)
{
	const ElfW(Phdr) *relro = segment_of(info, PT_GNU_RELRO);
	uintptr_t size = (uintptr_t)getpagesize(), page = (uintptr_t)entry / size * size;
	uintptr_t start = info->dlpi_addr + relro->p_vaddr;
	bool sealed = page + size > start && page + size <= start + relro->p_memsz;

	if (!sealed || !syscall(SYS_mprotect, page, size, PROT_READ | PROT_WRITE))
		store_release(entry, hook);
	if (sealed)
		syscall(SYS_mprotect, page, size, PROT_READ);
}

/* An object is listed before it is relocated, but _dl_find_object() knows it only afterwards. */
static bool is_relocated(void *entry)
{
	struct dl_find_object object;

	return !_dl_find_object(entry, &object);
}

static void redirect_entry(struct pass *pass, const struct dl_phdr_info *info, const char *name,
			   void **entry)
{
	if (!is_relocated(entry)) {
		pass->unfinished = true;
		return;
	}

	void *function = load_relaxed(entry);

	/* Until the first call, a lazy entry leads back into its own object. */
	if (loaded_holds(info, (uintptr_t)function)) {
		function = sole_definition(name);
		pass->unfinished |= !function;
	}

	void *hook = pass->redirection->hook_for(name, function);

	if (hook)
		set_entry(info, entry, hook);
}

static void redirect_table(struct pass *pass, const struct dl_phdr_info *info, int table,
			   int table_size)
{
	struct link_map object = object_of(info);
	const ElfW(Rela) *relocations = object_table(&object, table);
	const ElfW(Sym) *symbols = object_table(&object, DT_SYMTAB);
	const char *strings = object_table(&object, DT_STRTAB);
	size_t count = object_value(&object, table_size) / sizeof(*relocations);

	/* Most of a large library's relocations come first, and have no symbol. */
	for (size_t i = table == DT_RELA ? object_value(&object, DT_RELACOUNT) : 0; i < count;
	     i++) {
		const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
		uint64_t type = ELF64_R_TYPE(relocations[i].r_info);

		if ((type == FOR_CALL || type == FOR_ADDRESS) && symbol->st_shndx == SHN_UNDEF &&
		    pass->redirection->may_hook(strings + symbol->st_name))
			redirect_entry(pass, info, strings + symbol->st_name,
				       (void **)(object.l_addr + relocations[i].r_offset));
	}
}

/* Ends the pass if nothing is new. */
static int redirect_object(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct pass *pass = argument;

	(void)size;
	if (info->dlpi_adds == load_relaxed(&pass->redirection->loads))
		return 1;
	pass->loads = info->dlpi_adds;
	redirect_table(pass, info, DT_JMPREL, DT_PLTRELSZ);
	redirect_table(pass, info, DT_RELA, DT_RELASZ);
	return 0;
}

void redirect_imports(struct redirection *redirection)
{
	struct pass pass = { .redirection = redirection };

	if (!loaded_walk(redirect_object, &pass) && !pass.unfinished)
		store_relaxed(&redirection->loads, pass.loads);
}
