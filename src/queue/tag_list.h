/* The tagged receives of a tag matching SRQ, whose lock covers every call. */
#pragma once

#include "base/list.h"
#include "queue/wqe.h"

struct tag_entry {
	struct list node;
	uint64_t tag, mask; /* a message matches if its tag, masked, is this tag */
	uint64_t wr_id;
	struct ibv_sge sge;
	uint32_t handle; /* its index, plus a multiple of MAX_TAGS that grows with each use */
	uint32_t since;	 /* the list's `admitted` when it began to match */
	bool posted;
};

/*
 * A message that found no tag is unexpected, and the program matches it itself. A tag that it posts
 * before it has seen all of those might be meant for one of them. So such a tag waits until the
 * program's count has caught up with ours. Ours has only the messages whose completion the program
 * can get, or it would never catch up.
 */
struct tag_list {
	struct list matching, waiting, spare; /* of struct tag_entry, the oldest first */
	uint32_t unexpected;		      /* counts those messages */
	uint32_t reported;		      /* how many of them the program has seen */
	uint32_t admitted;		      /* counts the entries that have joined `matching` */
	uint32_t size;			      /* of `entries` */
	uint32_t max_ops;		      /* signalled operations that may await their poll */
	struct tag_entry entries[];
};

/* `list` is zeroed, and has room for that many entries. */
void tag_list_init(struct tag_list *list, uint32_t size);

/* Gives `entry` its handle. There is a spare entry. */
void tag_list_add(struct tag_list *list, struct tag_entry *entry);
/* Returns false if a message has taken that tag, or it never was there. */
bool tag_list_remove(struct tag_list *list, uint32_t handle);
void tag_list_report(struct tag_list *list, uint32_t seen);

/*
 * An unexpected message has arrived whole. `began` is what `admitted` was at its first packet. Tags
 * that have begun to match since then might be meant for it, so they wait.
 */
void tag_list_count(struct tag_list *list, uint32_t began);
/* The completions of that many unexpected messages were taken back before the program saw them. */
void tag_list_discount(struct tag_list *list, uint32_t count);

/* Takes the oldest entry that matches out of the list. Returns false if there is none. */
bool tag_list_take(struct tag_list *list, uint64_t tag, struct tag_entry *entry);

static inline bool tag_list_in_step(const struct tag_list *list)
{
	return list->reported == list->unexpected;
}
