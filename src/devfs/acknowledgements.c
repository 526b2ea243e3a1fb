/*
 * An acknowledgement never leaves librdmacm, so its count is read from that library's own record
 * of the id. Where the record does not look as expected, nothing is reported.
 */
#include "devfs/acknowledgements.h"

#include "abi/cm_events.h"
#include "base/sys.h"
#include "memory/guard.h"

/* Another thread may be just about to acknowledge. */
#define NAPS 1000
/* Of struct rdma_cm_id, whose header cannot be included beside the kernel's. */
#define PUBLIC_ID_SIZE 416

/* What follows the public part, at the address that is the id's cookie. */
struct library_record {
	void *device, *connect_data;
	size_t connect_length;
	uint32_t acknowledged;
	int connect_error;
	int synchronous; /* the library then reads and acknowledges the events itself */
	pthread_cond_t condition;
	pthread_mutex_t mutex;
	uint32_t number;
};

/* The library counts under a mutex of its own, so this is only a glimpse. */
static uint32_t count_missing(const struct cm_id *id)
{
	struct library_record record;

	if (!id || !id->uid || id->creator != getpid() ||
	    !guard_copy(&record, (const char *)(uintptr_t)id->uid + PUBLIC_ID_SIZE, sizeof(record),
			COPY_PLAIN) ||
	    record.number != id->number || record.synchronous ||
	    record.acknowledged > id->events_reported)
		return 0;
	return id->events_reported - record.acknowledged;
}

void acknowledgements_note(struct cm_id *id, enum ucm_event type)
{
	if (count_missing(id) <= 1)
		id->oldest_event = type;
}

static void report(const struct cm_id *id, const char *consequence)
{
	uint32_t missing = count_missing(id);

	if (missing)
		finding(FINDING_EVENT,
			"rdma_cm id %p, on port %u: %u events were never acknowledged with rdma_ack_cm_event()%s; the first was RDMA_CM_EVENT_%s",
			(void *)(uintptr_t)id->uid, id->source.endpoint.port, missing, consequence,
			cm_event_name(id->oldest_event));
}

void acknowledgements_await(struct cm_channel *channel, uint32_t id_number)
{
	for (int naps = 0; naps < NAPS && count_missing(id_find(channel, id_number)); naps++) {
		ids_unlock();
		sys_sleep(MILLISECOND);
		ids_lock();
	}
	report(id_find(channel, id_number), ", so its destruction waits for ever");
}

static void report_left(const struct cm_id *id)
{
	report(id, "");
}

static __attribute__((destructor)) void report_at_exit(void)
{
	if (checking)
		ids_try_visit(report_left);
}
