/* User memory, in which the program keeps its rings, and doorbell pages. */
#include <fcntl.h>
#include <sys/mman.h>

#include "device/gpu.h"
#include "device/regions.h"
#include "host/memory_map.h"
#include "memory/pin/pin.h"
#include "memory/registry.h"
#include "mlx5/devx/command.h"

#define UAR_BYTES 4096
#define UAR_REGISTER_AT 0x800
/* MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED, which is newer than the headers that we build with. */
#define UAR_DEDICATED (1U << 31)
#define UMEM_FROM_DMABUF 1

/* Nobody reads the page: a doorbell record says all that a doorbell does. */
struct uar {
	struct object object;
	void *page;
	int fd; /* of the file behind the page, once it has been exported; or -1 */
};

static int stop_umem(struct object *object)
{
	struct region *region = &container_of(object, struct umem, object)->region;
	int err = region_remove(region);

	if (!err)
		gpu_release(region->far);
	return err;
}

static int start_umem(struct umem *umem, void *address, size_t size, bool mapped)
{
	struct region *region = &umem->region;

	/* Programs ask for no rights, and a card writes their CQs all the same. */
	*region = (struct region){
		.access = memory_is_mapped((uintptr_t)address, size, true) ? IBV_ACCESS_LOCAL_WRITE
									   : 0,
		.pd = umem,
		.iova = (uintptr_t)address,
		.base = (uintptr_t)address,
		.length = size,
		.table = regions_table(),
		.origin = umem->object.origin,
	};

	int err = gpu_adopt(region, mapped);

	if (region->far)
		region->access = IBV_ACCESS_LOCAL_WRITE;
	else if (!err && !mapped)
		err = refuse(
			EFAULT,
			"umem_reg refused: not all of the %zu bytes at %p are mapped with the rights that it asks for",
			size, address);
	else if (!err)
		err = pin_new(region);
	if (!err && (err = region_add(region))) {
		pin_free(region->pin);
		gpu_release(region->far);
	}
	if (!err)
		gpu_name(region);
	umem->object.stop = err ? NULL : stop_umem;
	return err;
}

EXPORT struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg(struct ibv_context *ctx, void *addr,
						     size_t size, uint32_t access)
{
	int err = direct_check(__func__, ctx) ?: mr_check_access(access);

	if (err)
		return null_with(err);
	if (!size || (uintptr_t)addr + size < size)
		return refuse_null(EINVAL, "umem_reg refused: %zu bytes at %p are no range", size,
				   addr);

	bool mapped = memory_is_mapped((uintptr_t)addr, size, access & IBV_ACCESS_LOCAL_WRITE);
	struct umem *umem = object_new(devx_builder(to_context(ctx)), OBJECT_UMEM, sizeof(*umem));

	if (umem)
		umem = object_finish(&umem->object, start_umem(umem, addr, size, mapped));
	return SHOW(umem, struct mlx5dv_devx_umem, .umem_id = direct_number(&umem->object));
}

EXPORT struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg_ex(struct ibv_context *ctx,
							struct mlx5dv_devx_umem_in *umem_in)
{
	if (umem_in->comp_mask)
		return refuse_null(EOPNOTSUPP, "umem_reg_ex refused: %s is not supported",
				   umem_in->comp_mask == UMEM_FROM_DMABUF ? "a dmabuf"
									  : "its comp_mask");
	if (!(umem_in->pgsz_bitmap & (2 * (uint64_t)getpagesize() - 1)))
		return refuse_null(EINVAL,
				   "umem_reg_ex refused: its pgsz_bitmap allows no ordinary page");
	return mlx5dv_devx_umem_reg(ctx, umem_in->addr, umem_in->size, umem_in->access);
}

static struct object *behind(void *handle, enum object_kind kind)
{
	return (void *)((char *)handle + devx_front_end.kinds[kind].room);
}

EXPORT int mlx5dv_devx_umem_dereg(struct mlx5dv_devx_umem *umem)
{
	return verb_result(object_destroy(behind(umem, OBJECT_UMEM)));
}

static int stop_uar(struct object *object)
{
	fd_drop(&container_of(object, struct uar, object)->fd);
	if (!object->context->closing)
		sys_unmap(container_of(object, struct uar, object)->page, UAR_BYTES);
	return 0;
}

EXPORT struct mlx5dv_devx_uar *mlx5dv_devx_alloc_uar(struct ibv_context *context, uint32_t flags)
{
	int err = direct_check(__func__, context);

	if (!err && flags & ~(MLX5DV_UAR_ALLOC_TYPE_NC | UAR_DEDICATED))
		err = refuse(EOPNOTSUPP, "alloc_uar refused: flags %#x are not supported", flags);

	struct uar *uar =
		err ? null_with(err)
		    : object_new(devx_builder(to_context(context)), OBJECT_UAR, sizeof(*uar));

	if (!uar)
		return NULL;
	uar->page = sys_pages(UAR_BYTES);
	uar->fd = -1;
	uar->object.stop = stop_uar;
	uar = object_finish(&uar->object, uar->page ? 0 : ENOMEM);
	return SHOW(uar, struct mlx5dv_devx_uar, .base_addr = uar->page,
		    .reg_addr = (char *)uar->page + UAR_REGISTER_AT,
		    .page_id = direct_number(&uar->object));
}

EXPORT void mlx5dv_devx_free_uar(struct mlx5dv_devx_uar *devx_uar)
{
	object_destroy(behind(devx_uar, OBJECT_UAR));
}

/* Puts a file behind the page, whose bytes nobody needs. Returns 0 or an errno. */
static int share_page(struct uar *uar)
{
	if (!fd_keep(&uar->fd, fd_private(sys_sealed_memfd("urnic-uar", (size_t)getpagesize()))))
		return errno;
	if (syscall(SYS_mmap, uar->page, UAR_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		    uar->fd, 0) != -1)
		return 0;

	int err = errno;

	fd_drop(&uar->fd);
	return err;
}

/* It is newer than the headers that we build with. */
EXPORT int mlx5dv_devx_uar_export_dmabuf_fd(struct mlx5dv_devx_uar *devx_uar);

/* The descriptor is no dmabuf of the kernel's, but mmap() and ibv_reg_dmabuf_mr() take it as one.
 */
int mlx5dv_devx_uar_export_dmabuf_fd(struct mlx5dv_devx_uar *devx_uar)
{
	struct uar *uar = container_of(behind(devx_uar, OBJECT_UAR), struct uar, object);
	int err = context_check_open(uar->object.context);

	if (!err && uar->fd < 0)
		err = share_page(uar);
	return err ? minus_one_with(err) : fcntl(uar->fd, F_DUPFD_CLOEXEC, 0);
}

EXPORT int mlx5dv_devx_query_eqn(struct ibv_context *context, uint32_t vector, uint32_t *eqn)
{
	int err = direct_check(__func__, context);

	if (!err && vector >= (uint32_t)context->num_comp_vectors)
		err = refuse(EINVAL, "query_eqn refused: there is no completion vector %u", vector);
	if (!err)
		*eqn = vector + 1;
	return verb_result(err);
}
