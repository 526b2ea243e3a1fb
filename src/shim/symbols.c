/* Finds symbols and library names in loaded ELF objects, without the dynamic loader's help. */
#include "shim/symbols.h"

#include <dlfcn.h>

/* Marks a version that is not the symbol's default. */
#define VERSION_HIDDEN 0x8000
#define GNU_HASH_START 5381
#define GNU_HASH_FACTOR 33
#define SYSV_HASH_CARRY 0xf0000000U

/* The start of a DT_GNU_HASH table. A Bloom filter, the buckets and the chains follow. */
struct hash_header {
	uint32_t buckets;
	uint32_t first_symbol; /* those before it are not in the table */
	uint32_t filter_words;
	uint32_t filter_shift;
};

/* The start of the older DT_HASH table. The buckets and the chains follow. */
struct sysv_header {
	uint32_t buckets, symbols;
};

struct link_map *object_at(const void *address)
{
	struct link_map *object = NULL;
	Dl_info info;

	return dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

static void *address_in(const struct link_map *object, ElfW(Addr) offset)
{
	return (void *)(object->l_addr + offset);
}

uint64_t object_value(const struct link_map *object, int tag)
{
	for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

const void *object_table(const struct link_map *object, int tag)
{
	ElfW(Addr) place = object_value(object, tag);

	if (!place)
		return NULL;
	/* The loader has relocated some entries, and not others. */
	return address_in(object, place < object->l_addr ? place : place - object->l_addr);
}

static bool same_text(const char *a, const char *b)
{
	return begins_with(a, b) && begins_with(b, a);
}

static bool has_version(const struct link_map *object, uint32_t symbol, const char *version)
{
	const ElfW(Half) *versions = object_table(object, DT_VERSYM);
	const char *strings = object_table(object, DT_STRTAB),
		   *at = object_table(object, DT_VERDEF);

	if (!versions || !at || versions[symbol] == VER_NDX_GLOBAL)
		return true;
	if (!version)
		return !(versions[symbol] & VERSION_HIDDEN);
	for (;;) {
		const ElfW(Verdef) *definition = (const void *)at;
		const ElfW(Verdaux) *label = (const void *)(at + definition->vd_aux);

		if (definition->vd_ndx == (versions[symbol] & ~VERSION_HIDDEN))
			return same_text(strings + label->vda_name, version);
		if (!definition->vd_next)
			return false;
		at += definition->vd_next;
	}
}

static void *function_if_named(const struct link_map *object, uint32_t index, const char *name,
			       const char *version)
{
	const ElfW(Sym) *symbols = object_table(object, DT_SYMTAB);
	const char *strings = object_table(object, DT_STRTAB);

	if (!symbols || !strings)
		return NULL;

	const ElfW(Sym) *symbol = &symbols[index];

	if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
	    same_text(strings + symbol->st_name, name) && has_version(object, index, version))
		return address_in(object, symbol->st_value);
	return NULL;
}

static uint32_t gnu_hash(const char *name)
{
	uint32_t hash = GNU_HASH_START;

	for (; *name; name++)
		hash = hash * GNU_HASH_FACTOR + (uint8_t)*name;
	return hash;
}

static uint32_t sysv_hash(const char *name)
{
	uint32_t hash = 0;

	for (; *name; name++) {
		hash = (hash << 4) + (uint8_t)*name;
		hash = (hash ^ (hash & SYSV_HASH_CARRY) >> 24) & ~SYSV_HASH_CARRY;
	}
	return hash;
}

static void *find_by_sysv_hash(const struct link_map *object, const char *name, const char *version)
{
	const struct sysv_header *header = object_table(object, DT_HASH);
	void *function = NULL;

	if (!header || !header->buckets)
		return NULL;

	const uint32_t *buckets = (const void *)(header + 1), *chains = buckets + header->buckets;

	for (uint32_t i = buckets[sysv_hash(name) % header->buckets]; i && !function; i = chains[i])
		function = function_if_named(object, i, name, version);
	return function;
}

void *object_function(const struct link_map *object, const char *name, const char *version)
{
	const struct hash_header *header = object_table(object, DT_GNU_HASH);

	if (!header)
		return find_by_sysv_hash(object, name, version);
	if (!header->buckets)
		return NULL;

	const ElfW(Addr) *filter = (const void *)(header + 1);
	const uint32_t *buckets = (const void *)(filter + header->filter_words);
	const uint32_t *chains = buckets + header->buckets;

	for (uint32_t i = buckets[gnu_hash(name) % header->buckets]; i; i++) {
		void *function = function_if_named(object, i, name, version);

		/* The lowest bit ends a chain. */
		if (function || chains[i - header->first_symbol] & 1)
			return function;
	}
	return NULL;
}

bool object_names(const struct link_map *object, int tag, const char *stem)
{
	const char *strings = object_table(object, DT_STRTAB);

	for (const ElfW(Dyn) *entry = object->l_ld; strings && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag && begins_with(strings + entry->d_un.d_val, stem))
			return true;
	return false;
}

bool library_is_loaded(const char *stem)
{
	for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next)
		if (object_names(object, DT_SONAME, stem))
			return true;
	return false;
}

const struct link_map *own_object(void)
{
	static const struct link_map *self;

	if (!load_relaxed(&self))
		store_relaxed(&self, object_at((const void *)&self));
	return load_relaxed(&self);
}

/* libc comes before us only if we were not preloaded. */
void *hidden_function(const char *name, void **cache)
{
	void *found = NULL;

	for (const struct link_map *at = own_object()->l_next; at && !found; at = at->l_next)
		found = object_function(at, name, NULL);
	for (const struct link_map *at = own_object()->l_prev; at && !found; at = at->l_prev)
		found = object_function(at, name, NULL);
	store_relaxed(cache, found);
	return found;
}
