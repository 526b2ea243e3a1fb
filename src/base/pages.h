/* Mappings by raw system calls, for the reasons that base/sys.h gives. */
#pragma once

#include "base/base.h"

/* Zeroed pages that cost nothing until touched, or NULL. Safe under any lock, unlike malloc. */
void *sys_pages(size_t size);
/* Maps a whole shared file, or returns NULL if it is not `size` bytes long. */
void *sys_map(int fd, size_t size);
/* The same for a part of it. Returns NULL if the file ends earlier. */
void *sys_map_part(int fd, uint64_t offset, size_t size);
void sys_unmap(void *pages, size_t size);
