/* A ring of one entry, which moves bytes between the registered buffers and a pipe. */
#include "pin/uring.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/sandbox.h"
#include "base/sys.h"

/* The most that Linux allows. */
#define SLOTS 16384

static struct {
	int fd, pipe_out, pipe_in;
	int refusal; /* the errno with which the host has refused a ring */
	struct io_uring_params layout;
	char *queues; /* both, in one page */
	struct io_uring_sqe *request;
	uint32_t next_slot; /* where the search for a free one goes on */
	bool used[SLOTS];
} ring = { -1, -1, -1 };

static void *map_ring(off_t offset)
{
	long at = syscall(SYS_mmap, NULL, (size_t)getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED,
			  ring.fd, offset);

	return at == -1 ? NULL : (void *)at;
}

void uring_close(void)
{
	fd_drop(&ring.fd);
	fd_drop(&ring.pipe_out);
	fd_drop(&ring.pipe_in);
	sys_unmap(ring.queues, (size_t)getpagesize());
	sys_unmap(ring.request, (size_t)getpagesize());
	ring.queues = NULL;
	ring.request = NULL;
	memset(ring.used, 0, sizeof(ring.used));
}

static bool register_empty_slots(void)
{
	struct iovec *empty = sys_pages(SLOTS * sizeof(*empty));
	bool done = empty &&
		    !syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS, empty, SLOTS);

	sys_unmap(empty, SLOTS * sizeof(*empty));
	return done;
}

static int open_ring(void)
{
	int ends[2];

	if (!sandbox_allows_pinning())
		return EPERM;
	ring.layout = (struct io_uring_params){ 0 };
	if (fd_keep(&ring.fd, (int)syscall(SYS_io_uring_setup, 1, &ring.layout)) &&
	    (ring.queues = map_ring(IORING_OFF_SQ_RING)) &&
	    (ring.request = map_ring(IORING_OFF_SQES)) && register_empty_slots() &&
	    !pipe2(ends, O_CLOEXEC | O_NONBLOCK)) {
		fd_keep(&ring.pipe_out, ends[0]);
		fd_keep(&ring.pipe_in, ends[1]);
		return 0;
	}

	int err = errno;

	uring_close();
	/* Before Linux 5.13 a slot cannot be empty. */
	return err == EFAULT ? ENOSYS : err;
}

static int set_slot(uint32_t slot, uintptr_t start, size_t length)
{
	struct iovec pages = { (void *)start, length };
	struct io_uring_rsrc_update2 update = { .offset = slot,
						.data = (uintptr_t)&pages,
						.nr = 1 };

	return syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS_UPDATE, &update,
		       sizeof(update)) == 1
		       ? 0
		       : errno;
}

int uring_pin(uintptr_t start, size_t length, uint16_t *slot)
{
	int err = ring.fd >= 0 ? 0 : ring.refusal ?: open_ring();

	if (err == EPERM || err == ENOSYS)
		ring.refusal = err;
	if (err)
		return err;
	for (uint32_t tried = 0; ring.used[ring.next_slot]; tried++) {
		if (tried == SLOTS)
			return ENOSPC;
		ring.next_slot = (ring.next_slot + 1) % SLOTS;
	}
	*slot = (uint16_t)ring.next_slot;
	err = set_slot(*slot, start, length);
	ring.used[*slot] = !err;
	return err;
}

void uring_unpin(uint16_t slot)
{
	set_slot(slot, 0, 0);
	ring.used[slot] = false;
}

static uint32_t *queue_word(uint32_t offset)
{
	return (uint32_t *)(ring.queues + offset);
}

/* Returns the bytes moved, or less than 1. The pipe never makes it wait. */
static int run(uint8_t opcode, int fd, uint16_t slot, uintptr_t address, size_t length)
{
	uint32_t *tail = queue_word(ring.layout.sq_off.tail),
		 *head = queue_word(ring.layout.cq_off.head);
	const struct io_uring_cqe *results = (void *)queue_word(ring.layout.cq_off.cqes);

	*ring.request = (struct io_uring_sqe){ .opcode = opcode,
					       .fd = fd,
					       .addr = address,
					       .len = (uint32_t)length,
					       .buf_index = slot };
	store_release(tail, *tail + 1);
	while (load_acquire(queue_word(ring.layout.cq_off.tail)) == *head)
		if (syscall(SYS_io_uring_enter, ring.fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0L) <
			    0 &&
		    errno != EINTR)
			return -1;

	int moved = results[*head % ring.layout.cq_entries].res;

	store_release(head, *head + 1);
	return moved;
}

bool uring_copy(uint16_t slot, uintptr_t address, char *buffer, size_t length, bool to_pages)
{
	for (size_t done = 0; done < length;) {
		/* The first step moves as much as the pipe holds, and the second empties the pipe.
		 */
		ssize_t in = to_pages ? sys_write(ring.pipe_in, buffer + done, length - done)
				      : run(IORING_OP_WRITE_FIXED, ring.pipe_in, slot,
					    address + done, length - done);

		if (in < 1)
			return false;

		ssize_t out = to_pages ? run(IORING_OP_READ_FIXED, ring.pipe_out, slot,
					     address + done, (size_t)in)
				       : sys_read(ring.pipe_out, buffer + done, (size_t)in);

		if (out != in) {
			for (char rest[256]; sys_read(ring.pipe_out, rest, sizeof(rest)) > 0;)
				;
			return false;
		}
		done += (size_t)in;
	}
	return true;
}
