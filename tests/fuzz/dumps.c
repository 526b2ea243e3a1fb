/* The file of --card. */
#include <sys/mman.h>
#include <unistd.h>

#include "abi/devinfo.h"
#include "base/identity.h"
#include "base/limits.h"
#include "fuzz.h"

/* Ahead of every other input, so that the lines after the limits are reached too. */
static const char limits[] =
	"max_mr_size: 1 max_qp: 1 max_qp_wr: 1 device_cap_flags: 1 max_sge: 1 max_sge_rd: 1 max_cq: 1 max_cqe: 1 "
	"max_mr: 1 max_pd: 1 max_qp_rd_atom: 1 max_qp_init_rd_atom: 1 atomic_cap: (1) max_mw: 1 max_mcast_grp: 1 "
	"max_mcast_qp_attach: 1 max_ah: 1 max_srq: 1 max_msg_sz: 1 active_speed: (1) ";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char path[40], extract[DEVINFO_EXTRACT_SIZE], problem[300] = "";
	int fd = memfd_create("dump", 0);
	struct model model;

	require(size % 2 || write(fd, limits, strlen(limits)) > 0);
	require(write(fd, data, size) == (ssize_t)size);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (!devinfo_extract(path, extract)) {
		if (devinfo_parse(&model, extract, problem, sizeof(problem)))
			require(model_limit(&model, LIMIT_SGE) <= MAX_SGE &&
				model.gid_count <= GID_PLACES && port_lanes(model.width) &&
				port_lane_mbps(model.speed));
		else
			require(*problem);
	}
	close(fd);
	return 0;
}
