/* Regions from a descriptor. */
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "device/gpu.h"
#include "memory/gpu/allocations.h"
#include "objects/mr.h"

#define DMABUF_ACCESS (IBV_ACCESS_LOCAL_WRITE | RKEY_RIGHTS | IBV_ACCESS_OPTIONAL_RANGE)

#define deny(err, format, ...) refuse(err, "reg_dmabuf_mr refused: " format, ##__VA_ARGS__)

static int check_descriptor(int fd, uint64_t offset, size_t length)
{
	struct statfs system;
	struct stat file;

	if (syscall(SYS_fstat, fd, &file) || fstatfs(fd, &system))
		return deny(EBADF, "descriptor %d is not open", fd);
	if (system.f_type != DMA_BUF_MAGIC && !S_ISREG(file.st_mode))
		return deny(EINVAL, "descriptor %d is neither a dmabuf nor a file", fd);
	if (!length || offset > (uint64_t)file.st_size || length > (uint64_t)file.st_size - offset)
		return deny(EINVAL,
			    "%zu bytes at offset %" PRIu64
			    " do not lie within the descriptor's %jd",
			    length, offset, (intmax_t)file.st_size);
	if (system.f_type != DMA_BUF_MAGIC)
		return mistake(EINVAL, "reg_dmabuf_mr: descriptor %d is a file, and no dmabuf", fd);
	return 0;
}

static int check_request(uint64_t offset, size_t length, uint64_t iova, unsigned int access)
{
	if (access & ~DMABUF_ACCESS)
		return deny(EINVAL, "it takes only local and remote rights, and not %#x",
			    access & ~DMABUF_ACCESS);
	if ((iova ^ offset) % (uint64_t)getpagesize() || iova + (length - 1) < iova)
		return deny(EINVAL,
			    "iova %#" PRIx64 " wraps, or differs from offset %#" PRIx64
			    " within the page",
			    iova, offset);
	return mr_check_access(access)
		       ?: check_limit("registration", "the length", length, LIMIT_MR_SIZE);
}

/* Returns NULL with errno. */
static char *map(int fd, uint64_t offset, size_t size, bool writable)
{
	long pages = syscall(SYS_mmap, NULL, size, PROT_READ | (writable ? PROT_WRITE : 0),
			     MAP_SHARED, fd, offset);

	return pages == -1 ? NULL : (char *)pages;
}

/*
 * A GPU's descriptor cannot be mapped, and does not say where its memory is. Programs give that
 * address as the iova, so that their requests can name the buffer by its pointer.
 */
static struct mr *register_unmappable(struct builder builder, struct pd *pd, struct region *region,
				      int fd, uint64_t offset, int cause)
{
	region->base = region->iova;

	int err = cause == ENOMEM ? 0 : gpu_adopt(region, false);

	if (!err && !region->far)
		err = deny(cause == EACCES || cause == ENOMEM ? cause : EOPNOTSUPP,
			   "descriptor %d cannot be mapped (%s), and iova %#" PRIx64
			   " is no address of GPU memory",
			   fd, strerrordesc_np(cause), region->iova);
	if (!err && !gpu_has_range(region->iova - offset, offset + region->length, false))
		err = deny(EOPNOTSUPP,
			   "iova %#" PRIx64 " is not the GPU's address of offset %#" PRIx64
			   " in descriptor %d",
			   region->iova, offset, fd);
	if (!err)
		err = mr_check_persistence(region);

	struct mr *mr = err ? null_with(err) : mr_add(builder, pd, region);

	if (mr)
		return mr;
	err = errno;
	gpu_release(region->far);
	return null_with(err);
}

struct mr *mr_register_dmabuf(struct builder builder, struct pd *pd, int fd, uint64_t offset,
			      size_t length, uint64_t iova, unsigned int access)
{
	int err = check_feature("reg_dmabuf_mr", "dmabuf regions", LIMIT_DMABUF);

	if (!err)
		err = check_descriptor(fd, offset, length)
			      ?: check_request(offset, length, iova, access);

	struct region region = { .access = access, .iova = iova, .length = length };
	size_t skipped = offset % (size_t)getpagesize();
	char *pages =
		err ? null_with(err)
		    : map(fd, offset - skipped, skipped + length, region_is_writable(&region));

	if (!pages)
		return err ? NULL : register_unmappable(builder, pd, &region, fd, offset, errno);
	region.base = (uintptr_t)pages + skipped;
	err = mr_check_persistence(&region);

	struct mr *mr = err ? null_with(err) : mr_add(builder, pd, &region);

	if (!mr) {
		sys_unmap(pages, skipped + length);
		return NULL;
	}
	mr->mapping = pages;
	mr->mapping_size = skipped + length;
	return mr;
}
