/* The userfaultfd behind the marks. */
#include "pin/marks.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "base/sandbox.h"
#include "base/sys.h"

/* UFFD_FEATURE_WP_ASYNC. From Linux 6.7 on, it lets mappings of any file be registered. */
#define FEATURE_ANY_MAPPING (1 << 15)

static int fd = -1;
static bool unavailable;

/* Not through ioctl(), whose hook takes a registration for the program's. */
static int request(unsigned long number, void *argument)
{
	return syscall(SYS_ioctl, fd, number, argument) ? errno : 0;
}

static bool open_with(uint64_t features)
{
	if (fd_keep(&fd, (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY)) &&
	    request(UFFDIO_API, &(struct uffdio_api){ UFFD_API, features }))
		fd_drop(&fd);
	return fd >= 0;
}

bool marks_set(uintptr_t start, uintptr_t end)
{
	if (fd < 0 && !unavailable)
		unavailable = !sandbox_allows_pinning() ||
			      (!open_with(FEATURE_ANY_MAPPING) && !open_with(0));
	return fd >= 0 &&
	       !request(UFFDIO_REGISTER, &(struct uffdio_register){ { start, end - start },
								    UFFDIO_REGISTER_MODE_WP });
}

/* Lifting a protection that was never there changes nothing, and fails only without the mark. */
bool marks_missing(uintptr_t start, uintptr_t end)
{
	return fd >= 0 &&
	       request(UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){
						    { start, end - start },
						    UFFDIO_WRITEPROTECT_MODE_DONTWAKE }) == ENOENT;
}

bool marks_in_force(void)
{
	return fd >= 0;
}

void marks_close(bool for_good)
{
	fd_drop(&fd);
	unavailable = for_good;
}
