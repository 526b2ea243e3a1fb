/* Commands written to rdma_cm, with a real agent behind. It must run in a network namespace of its
 * own. */
#include <fcntl.h>

#include "devfs/command.h"
#include "devfs/rdma_cm.h"
#include "fuzz.h"

#define AS_IT_IS 0x80

/* Large enough for the most room that a header can claim. */
static uint8_t response[65536];

/* Any other address would only let the fuzzer overwrite itself. */
static void aim_pointers(uint32_t number, uint8_t *body)
{
	uint64_t address = (uintptr_t)response;

	if (number == RDMA_USER_CM_CMD_CREATE_ID)
		memcpy(body + offsetof(struct rdma_ucm_create_id, response), &address,
		       sizeof(address));
	else if (number == RDMA_USER_CM_CMD_DESTROY_ID || number == RDMA_USER_CM_CMD_QUERY_ROUTE ||
		 number == RDMA_USER_CM_CMD_INIT_QP_ATTR || number == RDMA_USER_CM_CMD_GET_EVENT ||
		 number == RDMA_USER_CM_CMD_JOIN_IP_MCAST ||
		 number == RDMA_USER_CM_CMD_LEAVE_MCAST || number == RDMA_USER_CM_CMD_MIGRATE_ID ||
		 number == RDMA_USER_CM_CMD_QUERY || number == RDMA_USER_CM_CMD_JOIN_MCAST ||
		 number == RDMA_USER_CM_CMD_SET_OPTION)
		memcpy(body, &address, sizeof(address));
}

static int run(int fd, uint32_t number, const void *body, uint16_t size)
{
	uint8_t bytes[1024] = { 0 };

	memcpy(bytes, &(struct rdma_ucm_cmd_hdr){ number, 512, 1024 }, 8);
	memcpy(bytes + 8, body, size);
	aim_pointers(number, bytes + 8);
	return rdma_cm_write(fd, bytes, 8 + 512) < 0;
}

/* A listener, an id with a route to it, and a datagram id. */
static void prepare_ids(int fd)
{
	struct sockaddr_in address = { AF_INET, htons(7000), { htonl(INADDR_LOOPBACK) } };
	struct rdma_ucm_bind_ip bind = { .id = 0 };
	struct rdma_ucm_resolve_ip resolve = { .id = 1 };

	memcpy(&bind.addr, &address, sizeof(address));
	memcpy(&resolve.dst_addr, &address, sizeof(address));
	for (int i = 0; i < 3; i++)
		require(!run(
			fd, RDMA_USER_CM_CMD_CREATE_ID,
			&(struct rdma_ucm_create_id){ 1, .ps = i < 2 ? RDMA_PS_TCP : RDMA_PS_UDP },
			sizeof(struct rdma_ucm_create_id)));
	require(!run(fd, RDMA_USER_CM_CMD_BIND_IP, &bind, sizeof(bind)) &&
		!run(fd, RDMA_USER_CM_CMD_LISTEN, "", 0));
	run(fd, RDMA_USER_CM_CMD_RESOLVE_IP, &resolve, sizeof(resolve));
	run(fd, RDMA_USER_CM_CMD_RESOLVE_ROUTE, &resolve.id, sizeof(resolve.id));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = getenv("URNIC_ISOLATED") ? rdma_cm_open(O_NONBLOCK) : -1;

	require(fd >= 0);
	prepare_ids(fd);
	for (struct record record = { 0 }; next_record(&data, &size, &record);) {
		uint32_t number;

		if (!(record.kind & AS_IT_IS)) {
			run(fd, record.kind % 32, record.bytes, (uint16_t)MIN(record.size, 512));
			continue;
		}
		read_record(&number, sizeof(number), &record);
		if (record.size >= 24)
			aim_pointers(number, record.bytes + 8);
		rdma_cm_write(fd, record.bytes,
			      record.size >= 24 ? record.size : MIN(record.size, 8));
	}
	require(!rdma_cm_close(fd));
	return 0;
}
