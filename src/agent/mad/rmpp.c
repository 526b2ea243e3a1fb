/* Cuts long messages into segments, and puts them together. */
#include "agent/mad/rmpp.h"

#include <stdlib.h>

#include "agent/core/lanes.h"
#include "base/log.h"
#include "base/timer.h"
#include "wire/bytes.h"

/* In bytes from the datagram's start. */
enum {
	AT_VERSION = 24,
	AT_TYPE = 25,
	AT_STATUS = 27,
	AT_SEGMENT = 28,
	AT_LENGTH = 32, /* in an ACK, the last segment that may be sent */
	AFTER_HEADER = 36,
};

enum type {
	TYPE_DATA = 1,
	TYPE_ACK,
	TYPE_STOP,
	TYPE_ABORT,
};

#define FLAG_FIRST 2
#define FLAG_LAST 4
#define STATUS_NO_ROOM 1
/* What the length fields count of each segment: all behind the RMPP header. */
#define PAYLOAD_SIZE (MAD_SIZE - AFTER_HEADER)

#define WINDOW 64
#define MAX_TRANSFERS 256 /* in each direction */
#define ACK_PATIENCE SECOND
#define MAX_RESENDS 7
#define RECEIVER_PATIENCE (10 * SECOND)

struct transfer {
	struct list node;
	struct timer timer;
	struct transfers *among;
	struct datagram model; /* has the headers, and the peer's address */
	uint8_t *message;      /* NULL once a receiver has handed it on */
	size_t size;
	uint32_t done;	     /* the last segment that is acknowledged, or received */
	uint32_t sent;	     /* the last that has been sent */
	uint32_t window_end; /* the last that may be */
	uint32_t resends;
};

static struct transfers {
	struct list all; /* the oldest first */
	uint32_t count;
} sending = { LIST_INIT(sending.all) }, receiving = { LIST_INIT(receiving.all) };

static struct timers timers = { LIST_INIT(timers.fresh), LIST_INIT(timers.running), NEVER };

static size_t headers_of(const struct transfer *transfer)
{
	return rmpp_header_size(transfer->model.bytes[MAD_CLASS]);
}

static void end(struct transfer *transfer)
{
	transfer->among->count--;
	list_remove(&transfer->node);
	timer_stop(&transfer->timer);
	free(transfer->message);
	free(transfer);
}

static struct transfer *begin(struct transfers *among, const struct datagram *model,
			      void (*on_timeout)(struct timer *timer))
{
	struct transfer *transfer = malloc(sizeof(*transfer));

	if (!transfer)
		return NULL;
	if (among->count == MAX_TRANSFERS)
		end(list_first(&among->all, struct transfer, node));
	*transfer = (struct transfer){ .among = among, .model = *model, .window_end = 1 };
	among->count++;
	list_append(&among->all, &transfer->node);
	timer_init(&transfer->timer, on_timeout);
	return transfer;
}

/* An ACK has its message's method with the response bit turned, which `turn` undoes. */
static struct transfer *find(const struct transfers *among, const struct route *to_peer,
			     const uint8_t *bytes, uint8_t turn)
{
	list_for_each(transfer, &among->all, struct transfer, node) {
		const struct route *route = &transfer->model.route;
		const uint8_t *own = transfer->model.bytes;

		if (get64(own + MAD_TRANSACTION) == get64(bytes + MAD_TRANSACTION) &&
		    own[MAD_CLASS] == bytes[MAD_CLASS] &&
		    !((own[MAD_METHOD] ^ bytes[MAD_METHOD] ^ turn) & METHOD_RESPONSE) &&
		    (route->flags & ROUTE_INFINIBAND ? route->dlid == to_peer->dlid
						     : gid_equal(&route->dgid, &to_peer->dgid)))
			return transfer;
	}
	return NULL;
}

static uint32_t segment_count(const struct transfer *transfer)
{
	size_t data = transfer->size - headers_of(transfer), each = MAD_SIZE - headers_of(transfer);

	return (uint32_t)MAX((data + each - 1) / each, 1);
}

static void send_segment(const struct transfer *transfer, uint32_t number)
{
	size_t headers = headers_of(transfer), each = MAD_SIZE - headers;
	size_t at = headers + (number - 1) * each;
	uint32_t last = segment_count(transfer);
	size_t padding = headers + last * each - transfer->size;
	struct datagram segment = transfer->model;
	uint8_t *bytes = segment.bytes;

	memset(bytes + headers, 0, each);
	memcpy(bytes + headers, transfer->message + at, MIN(each, transfer->size - at));
	bytes[AT_VERSION] = 1;
	bytes[AT_TYPE] = TYPE_DATA;
	bytes[MAD_RMPP_FLAGS] =
		RMPP_ACTIVE | (number == 1 ? FLAG_FIRST : 0) | (number == last ? FLAG_LAST : 0);
	bytes[AT_STATUS] = 0;
	put32(bytes + AT_SEGMENT, number);
	put32(bytes + AT_LENGTH, (uint32_t)(number == last ? PAYLOAD_SIZE - padding
					    : number == 1  ? (size_t)last * PAYLOAD_SIZE - padding
							   : 0));
	post_send(&segment);
}

static void fill_window(struct transfer *transfer)
{
	/* A peer that offers more would only overflow its own socket. */
	uint32_t last =
		MIN(MIN(transfer->window_end, transfer->done + WINDOW), segment_count(transfer));

	while (transfer->sent < last)
		send_segment(transfer, ++transfer->sent);
	timer_start(&timers, &transfer->timer, ACK_PATIENCE);
}

static void on_silence(struct timer *timer)
{
	struct transfer *transfer = container_of(timer, struct transfer, timer);

	if (transfer->resends++ == MAX_RESENDS) {
		explain("gave up a management message of %zu bytes: its receiver does not acknowledge it",
			transfer->size);
		end(transfer);
		return;
	}
	transfer->sent = transfer->done;
	fill_window(transfer);
}

void rmpp_send(const struct datagram *first, const uint8_t *message, size_t size)
{
	/* The same message again starts from its beginning. */
	struct transfer *transfer = find(&sending, &first->route, first->bytes, 0);

	if (transfer)
		end(transfer);
	transfer = begin(&sending, first, on_silence);
	if (transfer && !(transfer->message = malloc(size))) {
		end(transfer);
	} else if (transfer) {
		transfer->size = size;
		memcpy(transfer->message, message, size);
		fill_window(transfer);
	}
}

bool rmpp_take_control(const struct datagram *datagram)
{
	const uint8_t *bytes = datagram->bytes;
	struct route back = route_reverse(&datagram->route);
	struct transfer *transfer = mad_is_rmpp(bytes) && bytes[AT_TYPE] != TYPE_DATA
					    ? find(&sending, &back, bytes, METHOD_RESPONSE)
					    : NULL;
	uint32_t segment = get32(bytes + AT_SEGMENT), window_end = get32(bytes + AT_LENGTH);

	if (!transfer)
		return false;
	if (bytes[AT_TYPE] != TYPE_ACK || segment >= segment_count(transfer) ||
	    window_end < segment) {
		end(transfer);
	} else if (segment > transfer->done || window_end > transfer->window_end) {
		transfer->done = MAX(transfer->done, segment);
		transfer->sent = MAX(transfer->sent, segment);
		transfer->window_end = MAX(transfer->window_end, window_end);
		transfer->resends = 0;
		fill_window(transfer);
	}
	return true;
}

static void reply(const struct transfer *transfer, enum type type)
{
	struct datagram ack = transfer->model;

	ack.bytes[MAD_METHOD] ^= METHOD_RESPONSE;
	ack.bytes[AT_TYPE] = type;
	ack.bytes[MAD_RMPP_FLAGS] = RMPP_ACTIVE;
	ack.bytes[AT_STATUS] = type == TYPE_STOP ? STATUS_NO_ROOM : 0;
	put32(ack.bytes + AT_SEGMENT, type == TYPE_ACK ? transfer->done : 0);
	put32(ack.bytes + AT_LENGTH, type == TYPE_ACK ? transfer->window_end : 0);
	memset(ack.bytes + headers_of(transfer), 0, MAD_SIZE - headers_of(transfer));
	post_send(&ack);
}

static void on_abandoned(struct timer *timer)
{
	end(container_of(timer, struct transfer, timer));
}

/* Makes room for the next window. The first segment's length field is not to be trusted. */
static bool make_room(struct transfer *transfer)
{
	size_t most = transfer->size + (size_t)(WINDOW + 1) * MAD_SIZE;
	uint8_t *message =
		transfer->size < MAX_MAD_MESSAGE ? realloc(transfer->message, most) : NULL;

	if (message)
		transfer->message = message;
	return message;
}

static void append(struct transfer *transfer, const uint8_t *bytes)
{
	size_t skipped = transfer->done ? headers_of(transfer) : 0,
	       padding = PAYLOAD_SIZE - get32(bytes + AT_LENGTH);

	if (!(bytes[MAD_RMPP_FLAGS] & FLAG_LAST) || padding > MAD_SIZE - headers_of(transfer))
		padding = 0;
	memcpy(transfer->message + transfer->size, bytes + skipped, MAD_SIZE - skipped);
	transfer->size += MAD_SIZE - skipped - padding;
	transfer->done++;
}

static struct transfer *find_or_begin(const struct datagram *datagram)
{
	const uint8_t *bytes = datagram->bytes;
	bool is_first = get32(bytes + AT_SEGMENT) == 1;
	struct datagram model = *datagram;

	post_turn(&model);

	struct transfer *transfer = find(&receiving, &model.route, bytes, 0);

	/* Such as the ACK by which Linux turns a long request round for its response. */
	if (bytes[AT_TYPE] == TYPE_ACK)
		return NULL;
	if (bytes[AT_VERSION] != 1 || bytes[AT_TYPE] != TYPE_DATA ||
	    is_first != !!(bytes[MAD_RMPP_FLAGS] & FLAG_FIRST) || (!transfer && !is_first)) {
		(void)drop(device_counters(datagram->device), COUNT_RCV_ERRORS,
			   "dropped an RMPP datagram: it is malformed, or belongs to no message");
		return NULL;
	}
	/* A program may use a transaction id again, once its message is whole. */
	if (transfer && is_first && !transfer->message &&
	    memcmp(transfer->model.bytes, bytes, MAD_SIZE) != 0) {
		end(transfer);
		transfer = NULL;
	}
	return transfer ? transfer : begin(&receiving, &model, on_abandoned);
}

uint8_t *rmpp_take_segment(const struct datagram *datagram, size_t *size)
{
	struct transfer *transfer = find_or_begin(datagram);
	uint32_t number = get32(datagram->bytes + AT_SEGMENT);

	if (!transfer)
		return NULL;
	timer_start(&timers, &transfer->timer, RECEIVER_PATIENCE);
	/* A sender that has timed out repeats a whole window, and needs one ACK. */
	if (number == transfer->done)
		reply(transfer, TYPE_ACK);
	if (number != transfer->done + 1 || (transfer->done && !transfer->message))
		return NULL;

	bool is_last = datagram->bytes[MAD_RMPP_FLAGS] & FLAG_LAST,
	     opens = number == transfer->window_end;

	if (opens && !make_room(transfer)) {
		reply(transfer, TYPE_STOP);
		end(transfer);
		return NULL;
	}
	append(transfer, datagram->bytes);
	transfer->window_end += opens && !is_last ? WINDOW : 0;
	if (opens || is_last)
		reply(transfer, TYPE_ACK);
	if (!is_last)
		return NULL;

	uint8_t *message = transfer->message;

	transfer->message = NULL;
	*size = transfer->size;
	return message;
}

nanos rmpp_run(void)
{
	timers_run(&timers, sys_now());
	return timers.next;
}
