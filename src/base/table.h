/* An intrusive hash table of fixed size. Keys need not be unique. */
#pragma once

#include "base/list.h"

#define TABLE_BITS 12
/* 2^64 divided by it. The product's top bits spread neighbouring keys well. */
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

struct table_entry {
	struct list node; /* in its bucket */
	uint64_t key;
};

/* Zeroed, it is empty. */
struct table {
	struct list buckets[1 << TABLE_BITS];
};

static inline struct list *table_bucket(struct table *table, uint64_t key)
{
	struct list *bucket = &table->buckets[key * GOLDEN_RATIO >> (64 - TABLE_BITS)];

	if (!bucket->next)
		list_init(bucket);
	return bucket;
}

static inline void table_add(struct table *table, struct table_entry *entry, uint64_t key)
{
	entry->key = key;
	list_append(table_bucket(table, key), &entry->node);
}

/* Harmless on a zeroed entry, and on one that was removed before. */
static inline void table_remove(struct table_entry *entry)
{
	if (entry->node.next)
		list_remove(&entry->node);
}

/* Each item with the key `wanted`. `member` is its struct table_entry. */
#define table_for_each(item, table, wanted, type, member)                   \
	list_for_each(item, table_bucket(table, wanted), type, member.node) \
		if (item->member.key == (wanted))

/* Every item, whatever its key. */
#define table_for_all(item, table, type, member)                        \
	for (struct list *bucket_ = (table)->buckets;                   \
	     bucket_ < (table)->buckets + (1 << TABLE_BITS); bucket_++) \
		if (bucket_->next)                                      \
			list_for_each(item, bucket_, type, member.node)
