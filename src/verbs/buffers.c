/*
 * Provider buffers and ibv_reg_mr_ex(), which are newer than the headers that we build with. The
 * symbols are named apart from the functions, so that newer headers do not clash with these types.
 */
#include <stdlib.h>

#include "verbs/handles.h"

struct provider_buffer {
	struct ibv_pd *pd;
	char *memory;
	size_t size;
};

struct mr_request {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dma_handle;
	struct provider_buffer *buffer;
};

#define HAS_IOVA (1 << 0)
#define HAS_ADDR (1 << 1)
#define HAS_FD (1 << 2)
#define HAS_FD_OFFSET (1 << 3)
#define HAS_BUFFER (1 << 5)

EXPORT void *alloc_buffer(struct ibv_pd *pd, size_t size,
			  struct provider_buffer **result) __asm__("ibv_alloc_buf");
EXPORT void free_buffer(struct provider_buffer *buffer) __asm__("ibv_free_buf");
EXPORT int export_buffer(struct provider_buffer *buffer) __asm__("ibv_export_buf_dmabuf_fd");
EXPORT struct ibv_mr *register_buffer(struct ibv_pd *pd, struct provider_buffer *buffer, void *addr,
				      size_t length, int access) __asm__("ibv_reg_buf_mr");
EXPORT struct ibv_mr *register_request(struct ibv_pd *pd,
				       const struct mr_request *request) __asm__("ibv_reg_mr_ex");

void *alloc_buffer(struct ibv_pd *pd, size_t size, struct provider_buffer **result)
{
	struct provider_buffer *buffer = malloc(sizeof(*buffer));
	char *memory = buffer ? sys_pages(size) : NULL;

	if (!memory) {
		free(buffer);
		return refuse_null(size ? ENOMEM : EINVAL,
				   "alloc_buf refused: cannot allocate %zu bytes", size);
	}
	*buffer = (struct provider_buffer){ .pd = pd, .memory = memory, .size = size };
	*result = buffer;
	return memory;
}

void free_buffer(struct provider_buffer *buffer)
{
	if (buffer)
		sys_unmap(buffer->memory, buffer->size);
	free(buffer);
}

int export_buffer(struct provider_buffer *buffer)
{
	(void)buffer;
	return minus_one_with(
		refuse(ENODATA, "export_buf_dmabuf_fd refused: the buffer is ordinary memory"));
}

static bool lies_in(const struct provider_buffer *buffer, const struct ibv_pd *pd, const char *addr,
		    size_t length)
{
	return buffer && buffer->pd == pd && length <= buffer->size &&
	       (uintptr_t)addr - (uintptr_t)buffer->memory <= buffer->size - length;
}

struct ibv_mr *register_request(struct ibv_pd *pd, const struct mr_request *request)
{
	if (verb_result(check_feature("reg_mr_ex", "such verb", LIMIT_NEWEST_VERBS)))
		return NULL;
	if (request->comp_mask == (HAS_FD | HAS_FD_OFFSET | HAS_IOVA))
		return ibv_reg_dmabuf_mr(pd, request->fd_offset, request->length, request->iova,
					 request->fd, request->access);
	if ((request->comp_mask & ~(uint64_t)(HAS_IOVA | HAS_BUFFER)) != HAS_ADDR)
		return refuse_null(
			EOPNOTSUPP,
			"reg_mr_ex refused: it takes an address, or a descriptor with an offset and an iova");
	if (request->comp_mask & HAS_BUFFER &&
	    !lies_in(request->buffer, pd, request->addr, request->length))
		return refuse_null(EINVAL,
				   "registration refused: the range is not in a buffer of this PD");
	return ibv_reg_mr_iova2(pd, request->addr, request->length,
				request->comp_mask & HAS_IOVA ? request->iova
							      : (uintptr_t)request->addr,
				(unsigned int)request->access);
}

struct ibv_mr *register_buffer(struct ibv_pd *pd, struct provider_buffer *buffer, void *addr,
			       size_t length, int access)
{
	return register_request(pd, &(struct mr_request){ .length = length,
							  .access = access,
							  .comp_mask = HAS_ADDR | HAS_BUFFER,
							  .addr = addr,
							  .buffer = buffer });
}
