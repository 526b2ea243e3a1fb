/* Locks on an open file description, which a mapping keeps open. */
#include "memory/share/life.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/sys.h"

static struct flock byte_at(uint32_t number)
{
	return (struct flock){
		.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = number, .l_len = 1
	};
}

void *life_begin(int fd, uint32_t number)
{
	struct flock byte = byte_at(number);
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);

	int own = sys_open(path, O_RDWR);
	void *life = own >= 0 && !syscall(SYS_fcntl, own, F_OFD_SETLK, &byte)
			     ? sys_map_part(own, 0, (size_t)getpagesize())
			     : NULL;

	if (life)
		syscall(SYS_madvise, life, (size_t)getpagesize(), MADV_DONTFORK);
	fd_close(own);
	return life;
}

void life_end(void *life)
{
	sys_unmap(life, (size_t)getpagesize());
}

bool life_has_ended(int fd, uint32_t number)
{
	struct flock byte = byte_at(number);

	return !syscall(SYS_fcntl, fd, F_OFD_GETLK, &byte) && byte.l_type == F_UNLCK;
}
