/*
 * Most of these calls wait for the running kernels, which may be waiting for a copy. So the kernels
 * are waited for first, while all copies still get through, and only then is the teardown
 * announced.
 */
#include "device/gpu_calls.h"

#include "base/lock.h"
#include "device/gpu.h"
#include "memory/gpu/allocations.h"
#include "memory/gpu/contexts.h"

/* UCX's patch, or a signal handler, may make such a call from within another. */
static THREAD_LOCAL bool inside;

static bool matters(void)
{
	return gpu_has_memory() && gpu_has_copier() && !inside && !reentered();
}

static void enter(struct gpu_call *call)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
	inside = true;
}

static void before_teardown(struct gpu_call *call, uint64_t start, uint64_t length, bool waits)
{
	struct cuda_pointer pointer;

	call->teardown = (struct teardown){ .start = start, .length = length };
	call->frees = matters() && gpu_memory_is_registered(&call->teardown);
	if (!call->frees)
		return;
	enter(call);
	/* Memory of a pool has no context, and is freed without a wait. */
	if (waits && !cuda_describe(start, &pointer) && pointer.context)
		gpu_await_kernels(pointer.context);
	/* Under --hostile, a WRITE that has completed may not have landed. */
	gpu_await_all();
	teardown_begin(&call->teardown);
}

void gpu_before_free(struct gpu_call *call, uint64_t address)
{
	before_teardown(call, address, 0, true);
}

void gpu_before_async_free(struct gpu_call *call, uint64_t address, void *stream)
{
	(void)stream;
	before_teardown(call, address, 0, false);
}

void gpu_before_close(struct gpu_call *call, uint64_t address)
{
	before_teardown(call, address, 0, false);
}

void gpu_before_unmap(struct gpu_call *call, uint64_t address, size_t length)
{
	if (length)
		before_teardown(call, address, length, false);
}

static void pause_copies(struct gpu_call *call, void *ending)
{
	enter(call);
	if (ending) {
		gpu_await_kernels(ending);
		gpu_await_all();
	}
	call->pauses = true;
	teardown_pause_copies();
}

/* The driver does not say which memory holds the module's variables. */
void gpu_before_unload(struct gpu_call *call, void *module)
{
	(void)module;
	if (matters())
		pause_copies(call, NULL);
}

void gpu_before_destroy(struct gpu_call *call, void *context)
{
	if (matters())
		pause_copies(call, context);
}

void gpu_before_reset(struct gpu_call *call, int device)
{
	if (matters() && gpu_has_used(device))
		pause_copies(call, gpu_primary_context(device));
}

/* Most releases end nothing, and must not wait for a kernel. */
void gpu_before_release(struct gpu_call *call, int device)
{
	if (matters() && gpu_has_used(device))
		pause_copies(call, NULL);
}

void gpu_after(struct gpu_call *call)
{
	if (call->frees)
		teardown_end(&call->teardown);
	else if (call->pauses)
		teardown_resume_copies();
	else
		return;
	inside = false;
	pthread_setcancelstate(call->cancel_state, NULL);
}
