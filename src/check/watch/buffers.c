/* Files each buffer by what else the card has at its addresses, and reports receives that overlap.
 */
#include "check/watch/buffers.h"

#include "check/watch/contents.h"
#include "check/watch/tools.h"

/* Programs post one buffer hundreds of times, so a search among such stops early. */
#define MAX_COMPARED 8

struct owned owned;

static struct range *find_overlap(const struct ranges *set, const struct range *range)
{
	return ranges_find(set, range->start, range->end, NULL);
}

static void file_under(struct watched_buffer *buffer, struct ranges *set)
{
	if (buffer->set)
		ranges_remove(buffer->set, &buffer->range);
	buffer->set = set;
	if (set)
		ranges_add(set, &buffer->range);
}

void buffer_end(struct watched_buffer *buffer)
{
	contents_restore(buffer);
	buffer->summed = buffer->tail_summed = false;
	file_under(buffer, NULL);
}

/* Many receives put their datagrams' GRHs in one place, where nobody reads them. */
static bool is_for_grh(const struct watched_buffer *buffer)
{
	return buffer->sge.length == GRH_SIZE && buffer == buffer->request->buffers &&
	       buffer->request->count > 1;
}

static bool are_rivals(const struct watched_buffer *one, const struct watched_buffer *other)
{
	const struct qp *qp = other->request->watch->qp;

	return one->request != other->request && one->request->role == ROLE_RECEIVE &&
	       other->request->role == ROLE_RECEIVE && !is_for_grh(one) &&
	       (!qp || load_relaxed(&qp->state) != IBV_QPS_ERR);
}

static void report_overlap(const struct watched_buffer *one, const struct watched_buffer *other)
{
	finding(FINDING_OVERLAP,
		"%s: receive %#llx, %u bytes at %p, overlaps receive %#llx, %u bytes at %p, which is still posted; they were posted at %s and at %s",
		OBJECT_TEXT(one->request->watch->object), (unsigned long long)one->request->wr_id,
		one->sge.length, (const void *)one->range.start,
		(unsigned long long)other->request->wr_id, other->sge.length,
		(const void *)other->range.start,
		PLACE_TEXT(&(struct place){ { one->request->place.calls[0] } }),
		PLACE_TEXT(&(struct place){ { other->request->place.calls[0] } }));
}

static bool is_same_range(const struct watched_buffer *one, const struct watched_buffer *other)
{
	return one->range.start == other->range.start && one->range.end == other->range.end;
}

static void check_overlap(const struct watched_buffer *buffer,
			  bool (*is_mistake)(const struct watched_buffer *one,
					     const struct watched_buffer *other))
{
	int compared = 0;

	ranges_for_each(range, &owned.shared, buffer->range.start, buffer->range.end)
	{
		bool mistake = are_rivals(buffer, buffer_of(range)) &&
			       is_mistake(buffer, buffer_of(range));

		if (mistake)
			report_overlap(buffer, buffer_of(range));
		if (mistake || ++compared == MAX_COMPARED)
			return;
	}
}

/* Benchmarks post one buffer many times on purpose, and so do programs that want only immediates.
 */
static bool overlap_in_part(const struct watched_buffer *one, const struct watched_buffer *other)
{
	return !is_same_range(one, other);
}

/* A program that tells its receives apart means each to keep its own message. */
static bool differ_in_name(const struct watched_buffer *one, const struct watched_buffer *other)
{
	return is_same_range(one, other) && one->request->wr_id != other->request->wr_id;
}

void buffer_check_unshared(const struct watched_buffer *buffer)
{
	if (checking && buffer->set == &owned.shared)
		check_overlap(buffer, differ_in_name);
}

/* Returns whether the card has the buffer for this request alone. */
static bool file_writable(struct watched_buffer *buffer)
{
	ranges_for_each(range, &owned.exclusive, buffer->range.start, buffer->range.end)
	{
		contents_check(buffer_of(range));
		buffer_end(buffer_of(range));
		file_under(buffer_of(range), &owned.shared);
	}

	bool is_shared = find_overlap(&owned.shared, &buffer->range);

	if (checking && is_shared)
		check_overlap(buffer, overlap_in_part);
	file_under(buffer, is_shared ? &owned.shared : &owned.exclusive);
	return !is_shared && !find_overlap(&owned.read, &buffer->range);
}

void buffers_remove_junk(uintptr_t start, uintptr_t end)
{
	ranges_for_each(range, &owned.exclusive, start, end)
	{
		if (!buffer_of(range)->junk)
			continue;
		contents_check(buffer_of(range));
		contents_restore(buffer_of(range));
		contents_sum(buffer_of(range));
	}
}

/* Returns whether no request writes the buffer. */
static bool file_readable(struct watched_buffer *buffer)
{
	buffers_remove_junk(buffer->range.start, buffer->range.end);
	file_under(buffer, &owned.read);
	return !find_overlap(&owned.exclusive, &buffer->range) &&
	       !find_overlap(&owned.shared, &buffer->range);
}

static void tell_tools(const struct watched_buffer *buffer)
{
	const struct watched_request *request = buffer->request;
	struct watch *watch = request->watch;

	watch->card_thread = watch->card_thread ?: tools_card_thread();
	tools_posted(&(struct card_use){
		watch->card_thread, request->place.calls, request->place.calls[1] ? PLACE_CALLS : 1,
		buffer->range.start, buffer_body(buffer), request->role != ROLE_SEND, request });
}

void buffer_begin(struct watched_buffer *buffer)
{
	bool writable = buffer->request->role != ROLE_SEND;
	const struct ibv_sge *sge = &buffer->sge;
	struct access access = { &buffer->request->watch->by,
				 .right = writable ? IBV_ACCESS_LOCAL_WRITE : 0, sge->lkey,
				 sge->addr, sge->length };
	struct location where;

	if (!sge->length || !key_locate(&access, &where))
		return;
	buffer->range = (struct range){ where.address, where.address + sge->length };

	bool alone = writable ? file_writable(buffer) : file_readable(buffer);

	/* Two requests for one buffer would be a race of the card with itself. */
	if (alone && tools_track_threads())
		tell_tools(buffer);
	if (alone && writable)
		contents_spoil(buffer);
	if (buffer->set != &owned.shared)
		contents_sum(buffer);
}
