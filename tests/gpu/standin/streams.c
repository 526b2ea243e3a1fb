/* Streams, each with a thread that plays its copies and its kernels; events; and graph capture. */
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "state.h"

#define CAPTURE_RELAXED 2
#define LATENCY_NANOS 20000

struct work {
	struct work *next;
	unsigned long serial; /* over all streams */
	void (*kernel)(void *argument);
	void *to;
	const void *from;
	size_t size;
	bool counted;
};

/* None is ever freed, so that a use after its end can be told. */
struct cu_stream {
	struct cu_stream *next;
	struct cu_context *context;
	bool blocking, dead, running;
	struct work *first, *last; /* the first stays there while it runs */
};

struct cu_event {
	struct cu_stream *stream;
	unsigned long serial;
};

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static sem_t started;
static struct cu_stream *streams;
static unsigned long last_serial;
static bool paused;
static int next_failure;
static const char *held_call;
static struct cu_stream *capturing;
static bool capture_spoilt;
static __thread int capture_mode;

#define for_each_stream(name) for (struct cu_stream *name = streams; name; (name) = (name)->next)

int refuse_in_capture(void)
{
	if (!capturing || capture_mode == CAPTURE_RELAXED)
		return CU_OK;
	capture_spoilt = true;
	return CU_CAPTURE_UNSUPPORTED;
}

static bool has_work_up_to(const struct cu_stream *stream, unsigned long serial)
{
	return stream->first && stream->first->serial <= serial;
}

static void await_stream(const struct cu_stream *stream, unsigned long serial)
{
	while (has_work_up_to(stream, serial))
		pthread_cond_wait(&changed, &standin_mutex);
}

void await_device(int device)
{
	unsigned long serial = last_serial;

	for_each_stream(stream) if (stream->context->device == device) await_stream(stream, serial);
}

void end_streams(const struct cu_context *context)
{
	for_each_stream(stream) stream->dead |= stream->context == context;
	pthread_cond_broadcast(&changed);
}

/* The default stream and the blocking ones wait for each other. */
static bool may_run(const struct cu_stream *stream)
{
	const struct cu_stream *main = stream->context->default_stream;

	if (!stream->first || (paused && stream->first->counted))
		return false;
	for_each_stream(other) if (other != stream && other->context == stream->context &&
				   other->blocking && stream->blocking &&
				   (stream == main || other == main) &&
				   has_work_up_to(other, stream->first->serial)) return false;
	return true;
}

/* It stands for DMA, which no sanitizer sees. Aligned words stay whole. */
static __attribute__((no_sanitize("address", "thread", "undefined"))) void
copy_backwards(volatile uint8_t *to, const volatile uint8_t *from, size_t size)
{
	while (size) {
		size_t step = size >= 8 && (uintptr_t)(to + size) % 8 == 0 ? 8 : 1;

		size -= step;
		if (step == 8)
			*(volatile uint64_t *)(to + size) =
				*(const volatile uint64_t *)(from + size);
		else
			to[size] = from[size];
	}
}

/* It pauses halfway, so that a kernel can see the end without the start. */
static void play(const struct work *work)
{
	size_t half = work->size / 2 & ~7UL;

	if (work->kernel) {
		work->kernel(work->to);
		return;
	}
	half -= half ? (uintptr_t)work->to % 8 : 0;
	copy_backwards((uint8_t *)work->to + half, (const uint8_t *)work->from + half,
		       work->size - half);
	if (work->counted)
		nanosleep(&(struct timespec){ .tv_nsec = LATENCY_NANOS }, NULL);
	copy_backwards(work->to, work->from, half);
}

static void *run(void *argument)
{
	struct cu_stream *stream = argument;

	sem_post(&started);
	LOCKED;
	while (!stream->dead || stream->first) {
		if (!may_run(stream)) {
			pthread_cond_wait(&changed, &standin_mutex);
			continue;
		}

		struct work *work = stream->first;

		if (work->counted && next_failure) {
			stream->context->error = next_failure;
			next_failure = 0;
		}
		if (!stream->context->error) {
			pthread_mutex_unlock(&standin_mutex);
			play(work);
			pthread_mutex_lock(&standin_mutex);
		}
		counts.ended += work->counted;
		stream->first = work->next;
		free(work);
		pthread_cond_broadcast(&changed);
	}
	return NULL;
}

static struct cu_stream *new_stream(bool blocking)
{
	struct cu_stream *stream = malloc(sizeof(*stream));

	if (!stream)
		abort();
	*stream = (struct cu_stream){ .next = streams,
				      .context = current_context(),
				      .blocking = blocking };
	return streams = stream;
}

static int resolve(struct cu_stream **stream)
{
	TRY(driver_state());
	if (*stream && (*stream)->dead) {
		fputs("stand-in: a stream is used after its end\n", stderr);
		abort();
	}
	TRY(context_state());
	if (!*stream && !current_context()->default_stream)
		current_context()->default_stream = new_stream(true);
	if (!*stream)
		*stream = current_context()->default_stream;
	return (*stream)->context == current_context() ? CU_OK : CU_INVALID_CONTEXT;
}

static void start_thread(struct cu_stream *stream)
{
	sigset_t all, old;
	pthread_t thread;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	if (sem_init(&started, 0, 0) || pthread_create(&thread, NULL, run, stream))
		abort();
	/* A thread that starts takes AddressSanitizer's locks, which a fork must not find taken. */
	sem_wait(&started);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	pthread_detach(thread);
	stream->running = true;
}

static void add(struct cu_stream *stream, struct work plan)
{
	struct work *work = malloc(sizeof(*work));

	if (!work)
		abort();
	*work = plan;
	work->serial = ++last_serial;
	*(stream->first ? &stream->last->next : &stream->first) = work;
	stream->last = work;
	if (!stream->running)
		start_thread(stream);
	pthread_cond_broadcast(&changed);
}

void standin_launch(struct cu_stream *stream, void (*kernel)(void *argument), void *argument)
{
	LOCKED;
	if (resolve(&stream))
		abort();
	add(stream, (struct work){ .kernel = kernel, .to = argument });
}

void standin_pause(bool pauses)
{
	LOCKED;
	paused = pauses;
	pthread_cond_broadcast(&changed);
}

void standin_fail(int result)
{
	LOCKED;
	next_failure = result;
}

void standin_hold(const char *call)
{
	LOCKED;
	held_call = call;
	pthread_cond_broadcast(&changed);
}

void stay_if_held(const char *call)
{
	LOCKED;
	counts.held++;
	while (held_call && !strcmp(held_call, call))
		pthread_cond_wait(&changed, &standin_mutex);
	counts.held--;
}

static int copy(uint64_t to, uint64_t from, size_t size, struct cu_stream *stream, bool waits)
{
	LOCKED;
	TRY(resolve(&stream));

	bool pageable_target, pageable_source;
	struct work work = { .to = reach(to, size, &pageable_target),
			     .from = reach(from, size, &pageable_source),
			     .size = size,
			     .counted = !waits };

	if (!work.to || !work.from)
		return CU_INVALID_VALUE;
	add(stream, work);
	counts.begun += !waits;
	counts.pageable += !waits && (pageable_target || pageable_source);
	if (waits || pageable_target || pageable_source)
		await_stream(stream, last_serial);
	return CU_OK;
}

int cuMemcpy(uint64_t to, uint64_t from, size_t size)
{
	return copy(to, from, size, NULL, true);
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size)
{
	return copy(to, (uintptr_t)from, size, NULL, true);
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size)
{
	return copy((uintptr_t)to, from, size, NULL, true);
}

int cuMemcpyAsync(uint64_t to, uint64_t from, size_t size, struct cu_stream *stream)
{
	return copy(to, from, size, stream, false);
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size, struct cu_stream *stream)
{
	return copy(to, from, size, stream, false);
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, struct cu_stream *stream)
{
	stay_if_held(__func__);
	return copy(to, (uintptr_t)from, size, stream, false);
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, struct cu_stream *stream)
{
	return copy((uintptr_t)to, from, size, stream, false);
}

int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t size)
{
	LOCKED;

	struct cu_stream *stream = NULL;
	void *bytes = reach(address, size, &(bool){ false });

	TRY(resolve(&stream));
	if (!bytes)
		return CU_INVALID_VALUE;
	await_stream(stream, last_serial);
	memset(bytes, value, size);
	return CU_OK;
}

int cuStreamCreateWithPriority(struct cu_stream **stream, unsigned int flags, int priority)
{
	LOCKED;
	(void)priority;
	TRY(context_state());
	*stream = new_stream(!(flags & CU_NON_BLOCKING));
	return CU_OK;
}

int cuStreamCreate(struct cu_stream **stream, unsigned int flags)
{
	return cuStreamCreateWithPriority(stream, flags, 0);
}

int cuStreamDestroy_v2(struct cu_stream *stream)
{
	LOCKED;
	TRY(driver_state());
	stream->dead = true;
	pthread_cond_broadcast(&changed);
	return CU_OK;
}

int cuStreamSynchronize(struct cu_stream *stream)
{
	LOCKED;
	TRY(resolve(&stream));
	TRY(refuse_in_capture());
	await_stream(stream, last_serial);
	return stream->context->error;
}

/* It records nothing: only what a capture forbids matters here. */
int cuStreamBeginCapture_v2(struct cu_stream *stream, int mode)
{
	LOCKED;
	TRY(resolve(&stream));
	if (capturing || mode != CU_CAPTURE_GLOBAL)
		return CU_NOT_SUPPORTED;
	capturing = stream;
	capture_spoilt = false;
	return CU_OK;
}

int cuStreamEndCapture(struct cu_stream *stream, void **graph)
{
	LOCKED;
	if (stream != capturing)
		return CU_INVALID_VALUE;
	*graph = capturing = NULL;
	return capture_spoilt ? CU_CAPTURE_INVALIDATED : CU_OK;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
	int old = capture_mode;

	capture_mode = *mode;
	*mode = old;
	return CU_OK;
}

int cuEventCreate(struct cu_event **event, unsigned int flags)
{
	(void)flags;
	*event = calloc(1, sizeof(**event));
	return *event ? CU_OK : CU_OUT_OF_MEMORY;
}

int cuEventDestroy_v2(struct cu_event *event)
{
	free(event);
	return CU_OK;
}

int cuEventRecord(struct cu_event *event, struct cu_stream *stream)
{
	LOCKED;
	TRY(resolve(&stream));
	*event = (struct cu_event){ .stream = stream, .serial = last_serial };
	return CU_OK;
}

int cuEventQuery(struct cu_event *event)
{
	LOCKED;
	return event->stream && has_work_up_to(event->stream, event->serial) ? CU_NOT_READY : CU_OK;
}
