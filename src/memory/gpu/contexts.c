/* Chooses the context for a piece of memory, and copies on our stream there. */
#include "memory/gpu/contexts.h"

#include <stdlib.h>

#include "base/lock.h"

#define OUT_OF_MEMORY 2

static struct mutex mutex = MUTEX_INIT(RANK_GPU);
static struct gpu_context *contexts; /* also read without the mutex */

/* The one in which this thread has begun copies that it has not waited for. */
static THREAD_LOCAL const struct gpu_context *busy;

void *gpu_primary_context(int device)
{
	unsigned int flags;
	int active = 0;
	void *handle = NULL;

	if (cuda.primary_state(device, &flags, &active) || !active ||
	    cuda.primary_retain(&handle, device))
		return NULL;
	/* Or the program could no longer end it. */
	cuda.primary_release(device);
	return handle;
}

/* For memory that belongs to no context. A new one would cost the GPU hundreds of megabytes. */
static int choose_context(int device, void **handle)
{
	int current = -1;

	*handle = gpu_primary_context(device);
	if (*handle || (!cuda.current_context(handle) && *handle &&
			!cuda.current_device(&current) && current == device))
		return CUDA_OK;
	return cuda.primary_retain(handle, device);
}

/*
 * The GPU feeds its engines from a few queues, which streams share. A stream of the highest
 * priority is the least likely to share one with the program's, where it could wait for a kernel.
 */
static int add_context(struct gpu_context plan, int device, struct gpu_context **context)
{
	int least = 0, greatest = 0, ordering = 0;
	int result = cuda.priority_range(&least, &greatest)
			     ?: cuda.create_stream(&plan.stream, STREAM_NON_BLOCKING, greatest);

	if (result)
		return result;
	plan.needs_flush = !cuda.device_attribute(&ordering, DEVICE_WRITES_ORDERING, device) &&
			   ordering < ORDERED_FOR_OWNER;
	plan.device = device;
	plan.next = contexts;
	*context = malloc(sizeof(plan));
	if (!*context)
		return OUT_OF_MEMORY;
	**context = plan;
	store_release(&contexts, *context);
	return CUDA_OK;
}

bool gpu_has_used(int device)
{
	const struct gpu_context *context = load_acquire(&contexts);

	while (context && context->device != device)
		context = context->next;
	return context;
}

/* The pages are our own, so they only lose their pin when the context that made it ends. */
static int pin_staging(void *staging, size_t size)
{
	struct cuda_pointer pointer;

	if (!cuda_describe((uintptr_t)staging, &pointer) && pointer.type == MEMORY_OF_HOST)
		return CUDA_OK;
	return cuda.pin(staging, size, HOST_REGISTER_PORTABLE);
}

/* Another thread may be capturing a graph, which some calls would otherwise spoil. */
static struct gpu_visit begin_visit(void)
{
	struct gpu_visit visit = { .capture_mode = CAPTURE_RELAXED };

	cuda.exchange_capture_mode(&visit.capture_mode);
	return visit;
}

int gpu_enter(const struct cuda_pointer *pointer, void *staging, size_t staging_size,
	      struct gpu_visit *visit, struct gpu_context **context)
{
	struct gpu_context plan = { .handle = pointer->context };
	int device = 0;

	*visit = begin_visit();

	int result = cuda.device_at(&device, pointer->device);

	if (!result && !plan.handle)
		result = choose_context(device, &plan.handle);
	if (!result)
		result = cuda.context_id(plan.handle, &plan.id) ?: cuda.push_context(plan.handle);
	if (result)
		return result;
	visit->pushed = true;
	mutex_lock(&mutex);
	for (*context = contexts; *context && (*context)->id != plan.id;)
		*context = (*context)->next;
	if (!*context)
		result = add_context(plan, device, context);
	if (!result)
		result = pin_staging(staging, staging_size);
	mutex_unlock(&mutex);
	return result;
}

void gpu_leave(struct gpu_visit *visit)
{
	if (visit->pushed)
		cuda.pop_context(&(void *){ NULL });
	cuda.exchange_capture_mode(&visit->capture_mode);
}

/* By freeing a byte, unless the GPU is full. Synchronising spoils a capture that a free does not.
 */
void gpu_await_kernels(void *handle)
{
	struct gpu_visit visit = begin_visit();
	uint64_t byte = 0;

	visit.pushed = !cuda.push_context(handle);
	if (visit.pushed && cuda.allocate(&byte, 1))
		cuda.await_context();
	else if (visit.pushed)
		cuda.deallocate(byte);
	gpu_leave(&visit);
}

/* The stream of a context that has ended is a pointer to freed memory. */
static int switch_to(const struct gpu_context *context)
{
	unsigned long long id = 0;

	cuda.exchange_capture_mode(&(int){ CAPTURE_RELAXED });

	int result = cuda.context_id(context->handle, &id);

	if (result == CUDA_DEINITIALIZED)
		return result;
	return result || id != context->id ? GPU_CONTEXT_GONE : cuda.set_context(context->handle);
}

int gpu_begin_copy(const struct gpu_context *context, uint64_t address, void *bytes,
		   uint64_t length, bool writing)
{
	int result = busy == context ? CUDA_OK : switch_to(context);

	if (result)
		return result;
	busy = context;
	return writing ? cuda.write(address, bytes, length, context->stream)
		       : cuda.read(bytes, address, length, context->stream);
}

int gpu_await_copies(const struct gpu_context *context)
{
	if (busy != context)
		return CUDA_OK;
	busy = NULL;
	return cuda.await_stream(context->stream);
}
