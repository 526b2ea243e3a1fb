/* Copies to and from rings, by key where the program has supplied the memory. */
#include "mlx5/span.h"

#include <endian.h>

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

static struct access access_to(struct span span, struct accessor *by, size_t offset, size_t length)
{
	*by = (struct accessor){ .table = span.region->table, .pd = span.region->pd };
	return (struct access){ .by = by,
				.what = "ring in user memory",
				.key = span.region->key,
				.iova = (uintptr_t)span.address + offset,
				.length = length };
}

bool span_read(struct span span, size_t offset, void *to, size_t length)
{
	struct accessor by;

	if (!span.region)
		return guard_copy(to, span.address + offset, length, COPY_PLAIN);

	struct access access = access_to(span, &by, offset, length);

	return key_read(&access, to, COPY_PLAIN, NULL);
}

bool span_write(struct span span, size_t offset, const void *from, size_t length)
{
	struct accessor by;

	if (!span.region)
		return guard_copy(span.address + offset, from, length, COPY_ORDERED);

	struct access access = access_to(span, &by, offset, length);

	access.right = IBV_ACCESS_LOCAL_WRITE;
	return key_write(&access, from, COPY_ORDERED);
}

static bool copy_record(struct span span, struct record *record)
{
	bool there = span_read(span, 0, record, sizeof(*record));

	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	for (size_t i = 0; there && i < ARRAY_SIZE(record->words); i++)
		record->words[i] = be32toh(record->words[i]);
	return there;
}

bool record_read(struct span span, struct record *record)
{
	bool there = copy_record(span, record);

#if defined(__SANITIZE_THREAD__)
	/* ThreadSanitizer knows no fences. A peek must not do this: it faults beside a munmap(). */
	for (size_t i = 0; i < ARRAY_SIZE(record->words); i++)
		__tsan_acquire(span.address + i * sizeof(*record->words));
#endif
	return there;
}

bool record_write(struct span span, unsigned int word, uint32_t value)
{
	uint32_t bytes = htobe32(value);

	return span_write(span, word * sizeof(bytes), &bytes, sizeof(bytes));
}

bool record_peek(struct span span, struct record *record)
{
	return copy_record((struct span){ .address = span.address }, record);
}
