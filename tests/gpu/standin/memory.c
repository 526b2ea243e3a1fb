/* Allocations of every kind. A device address has no rights, and its bytes lie one arena higher. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

#define ARENA (4UL << 30)
#define ALIGNMENT 512
#define MAX_ALLOCATIONS 1024
#define JUNK 0xdd

enum kind {
	NONE,
	DEVICE,
	RESERVED,
	MAPPED, /* a handle, within a reservation */
	MANAGED,
	HOST,
	REGISTERED,
};

static struct allocation {
	enum kind kind;
	uint64_t start, size;
	unsigned long long id;
	struct cu_context *context; /* NULL for the virtual memory API */
	int device;
	bool accessible;
} allocations[MAX_ALLOCATIONS];

static size_t used; /* no entry past this was ever taken */
static unsigned long long last_id;
static uint64_t arena;

#define for_each_allocation(name) \
	for (struct allocation *name = allocations; (name) < allocations + used; (name)++)

bool is_on_device(uint64_t address)
{
	return arena && address - arena < ARENA;
}

void *standin_bytes(uint64_t address)
{
	return (void *)(is_on_device(address) ? address + ARENA : address);
}

static struct allocation everywhere;

static __attribute__((constructor)) void manage_everything(void)
{
	struct cu_context *context;

	if (getenv("STANDIN_EVERYWHERE") && !cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0))
		everywhere = (struct allocation){ .kind = MANAGED,
						  .size = INT64_MAX,
						  .id = ++last_id,
						  .context = context,
						  .accessible = true };
}

static __attribute__((destructor)) void tell_copies(void)
{
	FILE *file = everywhere.kind ? fopen(getenv("STANDIN_EVERYWHERE") ?: "", "ae") : NULL;

	if (!file)
		return;
	fprintf(file, "%lu copies\n", standin_counts().ended);
	fclose(file);
}

static struct allocation *find(uint64_t address, bool reservation)
{
	for_each_allocation(one) if (one->kind && (one->kind == RESERVED) == reservation &&
				     address - one->start < one->size) return one;
	return everywhere.kind && !reservation ? &everywhere : NULL;
}

void *reach(uint64_t address, size_t size, bool *pageable)
{
	const struct allocation *one = find(address, false);

	*pageable = !one;
	if (one ? !one->accessible || size > one->start + one->size - address
		: is_on_device(address))
		return NULL;
	return standin_bytes(address);
}

static int add(struct allocation plan)
{
	struct allocation *place = allocations;

	while (place < allocations + used && place->kind)
		place++;
	if (place == allocations + MAX_ALLOCATIONS || !plan.start)
		return CU_OUT_OF_MEMORY;
	used += place == allocations + used;
	*place = plan;
	place->id = ++last_id;
	if (plan.kind == DEVICE || plan.kind == MAPPED)
		memset(standin_bytes(plan.start), JUNK, plan.size);
	return CU_OK;
}

static int add_to_context(enum kind kind, uint64_t start, size_t size)
{
	return add((struct allocation){ .kind = kind,
					.start = start,
					.size = size,
					.context = current_context(),
					.device = current_context()->device,
					.accessible = true });
}

static uint64_t round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) / unit * unit;
}

static void *map(size_t size, int rights)
{
	void *pages = mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	return pages == MAP_FAILED ? NULL : pages;
}

/* The lowest that is free. */
static uint64_t find_room(size_t size, size_t alignment)
{
	if (!arena) {
		arena = round_up((uintptr_t)map(2 * ARENA + CU_GRANULARITY, PROT_NONE),
				 CU_GRANULARITY);
		if (mprotect((void *)(arena + ARENA), ARENA, PROT_READ | PROT_WRITE))
			abort();
	}

	uint64_t start = arena;

	for (bool moved = true; moved;) {
		moved = false;
		for_each_allocation(one)
		{
			if (one->kind && one->start < start + size &&
			    start < one->start + one->size) {
				start = round_up(one->start + one->size, alignment);
				moved = true;
			}
		}
	}
	return size <= ARENA && start + size <= arena + ARENA ? start : 0;
}

static void drop(struct allocation *one)
{
	if (one->kind == MANAGED || one->kind == HOST)
		munmap((void *)one->start, one->size);
	one->kind = NONE;
}

void free_allocations(const struct cu_context *context)
{
	for_each_allocation(one) if (one->context == context) drop(one);
}

/* What each call that pins or frees begins with. */
static int synchronise(void)
{
	TRY(context_state());
	TRY(refuse_in_capture());
	await_device(current_context()->device);
	return CU_OK;
}

static int drop_at(uint64_t address, enum kind kind, enum kind other)
{
	struct allocation *one = find(address, false);

	if (!one || one->start != address || (one->kind != kind && one->kind != other))
		return CU_INVALID_VALUE;
	drop(one);
	return CU_OK;
}

static int free_one(uint64_t address, enum kind kind, enum kind other)
{
	LOCKED;
	return synchronise() ?: drop_at(address, kind, other);
}

static int free_at_once(uint64_t address)
{
	LOCKED;
	return context_state() ?: drop_at(address, DEVICE, DEVICE);
}

int cuMemAlloc_v2(uint64_t *address, size_t size)
{
	LOCKED;
	TRY(context_state());
	TRY(refuse_in_capture());
	*address = find_room(size, size < CU_GRANULARITY / 2 ? ALIGNMENT : CU_GRANULARITY);
	return size ? add_to_context(DEVICE, *address, size) : CU_INVALID_VALUE;
}

int cuMemAllocManaged(uint64_t *address, size_t size, unsigned int flags)
{
	LOCKED;
	(void)flags;
	TRY(context_state());
	*address = (uintptr_t)map(size, PROT_READ | PROT_WRITE);
	return add_to_context(MANAGED, *address, size);
}

int cuMemFree_v2(uint64_t address)
{
	return free_one(address, DEVICE, MANAGED);
}

int cuMemFreeAsync(uint64_t address, struct cu_stream *stream)
{
	(void)stream;
	return free_at_once(address);
}

int cuMemFreeAsync_ptsz(uint64_t address, struct cu_stream *stream)
{
	(void)stream;
	return free_at_once(address);
}

int cuIpcCloseMemHandle(uint64_t address)
{
	return free_at_once(address);
}

int cuModuleUnload(void *module)
{
	return free_at_once((uintptr_t)module);
}

int cuLibraryUnload(void *library)
{
	return free_at_once((uintptr_t)library);
}

int cuMemHostAlloc(void **address, size_t size, unsigned int flags)
{
	LOCKED;
	(void)flags;
	TRY(synchronise());
	*address = map(size, PROT_READ | PROT_WRITE);
	return add_to_context(HOST, (uintptr_t)*address, size);
}

int cuMemFreeHost(void *address)
{
	return free_one((uintptr_t)address, HOST, HOST);
}

int cuMemHostRegister_v2(void *address, size_t size, unsigned int flags)
{
	LOCKED;
	(void)flags;
	TRY(synchronise());
	return find((uintptr_t)address, false) && !everywhere.kind
		       ? CU_ALREADY_REGISTERED
		       : add_to_context(REGISTERED, (uintptr_t)address, size);
}

int cuMemHostUnregister(void *address)
{
	return free_one((uintptr_t)address, REGISTERED, REGISTERED);
}

int cuMemGetAllocationGranularity(size_t *size, const struct cu_properties *properties, int option)
{
	(void)properties, (void)option;
	*size = CU_GRANULARITY;
	return CU_OK;
}

int cuMemAddressReserve(uint64_t *address, size_t size, size_t alignment, uint64_t hint,
			unsigned long long flags)
{
	LOCKED;
	(void)alignment, (void)hint, (void)flags;
	TRY(driver_state());
	*address = find_room(size, CU_GRANULARITY);
	return add((struct allocation){ .kind = RESERVED, .start = *address, .size = size });
}

int cuMemAddressFree(uint64_t address, size_t size)
{
	LOCKED;

	struct allocation *one = find(address, true);

	if (!one || one->start != address || one->size != size)
		return CU_INVALID_VALUE;
	drop(one);
	return CU_OK;
}

/* A handle only names its device, since no test maps one twice. */
int cuMemCreate(unsigned long long *handle, size_t size, const struct cu_properties *properties,
		unsigned long long flags)
{
	(void)flags;
	*handle = 1 + (unsigned int)properties->device;
	if (properties->handle_types > 1)
		return CU_NOT_SUPPORTED;
	return size % CU_GRANULARITY ? CU_INVALID_VALUE : CU_OK;
}

int cuMemRelease(unsigned long long handle)
{
	return handle ? CU_OK : CU_INVALID_VALUE;
}

int cuMemMap(uint64_t address, size_t size, size_t offset, unsigned long long handle,
	     unsigned long long flags)
{
	LOCKED;
	if (offset || flags || !find(address, true) || find(address, false))
		return CU_INVALID_VALUE;
	return add((struct allocation){
		.kind = MAPPED, .start = address, .size = size, .device = (int)handle - 1 });
}

int cuMemSetAccess(uint64_t address, size_t size, const void *rights, size_t count)
{
	LOCKED;
	(void)rights, (void)count;
	for_each_allocation(one) one->accessible |=
		one->kind == MAPPED && one->start - address < size;
	return CU_OK;
}

/* Unlike cuMemFree(), it waits for nothing. */
int cuMemUnmap(uint64_t address, size_t size)
{
	stay_if_held(__func__);
	LOCKED;
	if (size % CU_GRANULARITY)
		return CU_INVALID_VALUE;
	for_each_allocation(one) if (one->kind == MAPPED && one->start - address < size) drop(one);
	return CU_OK;
}

int cuMemGetAddressRange_v2(uint64_t *start, size_t *size, uint64_t address)
{
	LOCKED;
	TRY(context_state());

	const struct allocation *one = find(address, false);

	if (!one)
		return CU_NOT_FOUND;
	if (start)
		*start = one->start;
	if (size)
		*size = one->size;
	return CU_OK;
}

/* Like a GPU's dmabuf, the descriptor has a size, and cannot be mapped. */
int cuMemGetHandleForAddressRange(void *handle, uint64_t address, size_t size, int type,
				  unsigned long long flags)
{
	char path[64];

	if (type != 1 || flags || !is_on_device(address) ||
	    (address | size) % (uint64_t)getpagesize())
		return CU_INVALID_VALUE;

	int file = memfd_create("dmabuf", MFD_CLOEXEC);

	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	*(int *)handle = ftruncate(file, (off_t)size) ? -1 : open(path, O_WRONLY | O_CLOEXEC);
	close(file);
	return *(int *)handle < 0 ? CU_OUT_OF_MEMORY : CU_OK;
}

/* With NULL, the attribute gets its default. */
static int describe(void *value, int attribute, const struct allocation *one, uint64_t address)
{
	enum {
		CONTEXT = 1,
		MEMORY_TYPE,
		DEVICE_POINTER,
		HOST_POINTER,
		SYNC_MEMOPS = 6,
		BUFFER_ID,
		IS_MANAGED,
		ORDINAL,
		HAS_LEGACY_IPC,
		RANGE_START,
		RANGE_SIZE,
		IS_MAPPED,
		HANDLE_TYPES,
		HAS_RDMA,
		POOL = 17,
	};
	static const struct allocation nothing = { .device = -2 };
	const struct allocation *range = one && one->kind == MAPPED ? find(address, true) : one;

	one = one ? one : &nothing;
	range = range ? range : &nothing;
	switch (attribute) {
	case CONTEXT:
		*(void **)value = one->context;
		return CU_OK;
	case MEMORY_TYPE:
		*(unsigned int *)value = one->kind >= HOST ? 1 : one->kind ? 2 : 0;
		return CU_OK;
	case DEVICE_POINTER:
	case HOST_POINTER:
		*(uint64_t *)value =
			one->kind >= (attribute == HOST_POINTER ? MANAGED : DEVICE) ? address : 0;
		return CU_OK;
	case BUFFER_ID:
		*(unsigned long long *)value = one->id;
		return CU_OK;
	case IS_MANAGED:
		*(unsigned int *)value = one->kind == MANAGED;
		return CU_OK;
	case ORDINAL:
		*(int *)value = one->device;
		return CU_OK;
	case RANGE_START:
	case RANGE_SIZE:
		*(uint64_t *)value = attribute == RANGE_START ? range->start : range->size;
		return CU_OK;
	case SYNC_MEMOPS:
	case IS_MAPPED:
	case HAS_RDMA:
		*(bool *)value = one->kind;
		return CU_OK;
	case HAS_LEGACY_IPC:
		*(bool *)value = one->kind == DEVICE;
		return CU_OK;
	case HANDLE_TYPES:
	case POOL:
		*(uint64_t *)value = 0;
		return CU_OK;
	default:
		return CU_INVALID_VALUE;
	}
}

int cuPointerGetAttribute(void *value, int attribute, uint64_t address)
{
	LOCKED;
	TRY(driver_state());
	return find(address, false) ? describe(value, attribute, find(address, false), address)
				    : CU_INVALID_VALUE;
}

int cuPointerGetAttributes(unsigned int count, const int *attributes, void **values,
			   uint64_t address)
{
	LOCKED;
	TRY(driver_state());

	const struct allocation *one = find(address, false);

	for (unsigned int i = 0; i < count; i++)
		TRY(describe(values[i], attributes[i], one, address));
	return CU_OK;
}

int cuPointerSetAttribute(const void *value, int attribute, uint64_t address)
{
	LOCKED;
	(void)value, (void)attribute;
	return find(address, false) ? CU_OK : CU_INVALID_VALUE;
}
