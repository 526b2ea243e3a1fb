/* Messages from two clients to a live agent. It must run in a network namespace of its own. */
#include "agent/clients.h"
#include "agent/cm/endpoints.h"
#include "agent/core/lanes.h"
#include "agent/core/trees.h"
#include "agent/mad/dispatch.h"
#include "agent/restore.h"
#include "fuzz.h"

#define WITH_DESCRIPTOR 0x40
#define SECOND_CLIENT 0x20
#define AS_IT_IS 0x80

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	(void)argc;
	(void)argv;
	require(getenv("URNIC_ISOLATED"));
	require(!restore_state());
	atexit(trees_remove_all);
	return 0;
}

static void serve(void)
{
	loop_dispatch(0);
	loop_dispatch(0);
	mads_run();
	endpoints_run();
}

static int connect_client(uint8_t flavour)
{
	struct message hello = { .hello = { PROTOCOL_VERSION, .netdev_count = flavour & 1,
					    .ifindex = { 1 }, .devices = 2,
					    .infiniband = flavour >> 1 & 1 } };
	int ends[2];

	require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	client_admit(ends[0], &hello, &(struct fd_list){ 0 });
	serve();
	message_receive(ends[1], &hello, NULL, 0);
	return ends[1];
}

/* Small values in a message stand for the last lane id and handle, which the agent chose. */
static void fill_in(struct message *message, const struct message *last_lane, uint32_t handle)
{
	if (message->type == MESSAGE_CM && message->cm.handle < 4)
		message->cm.handle = handle - message->cm.handle;
	if (message->type == MESSAGE_XRC && message->xrc.lane_id < 4)
		message->xrc.lane_id = last_lane->lane.lane_id - message->xrc.lane_id;
	if ((message->type == MESSAGE_JOIN || message->type == MESSAGE_LEAVE ||
	     message->type == MESSAGE_CLOSE_LANE) &&
	    message->lane.lane_id < 4)
		message->lane.lane_id = last_lane->lane.lane_id - message->lane.lane_id;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int sockets[] = { connect_client(size ? *data : 0), connect_client(size ? *data >> 2 : 0) },
	    spare[2];
	struct message last_lane = { 0 }, message;
	uint32_t handle = 0;

	require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, spare));
	for (struct record record = { 0 }; next_record(&data, &size, &record);) {
		int fd = sockets[!!(record.kind & SECOND_CLIENT)];

		read_record(&message.hello, sizeof(message) - offsetof(struct message, hello),
			    &record);
		message.type = record.kind % 32 % MESSAGE_TYPES;
		fill_in(&message, &last_lane, handle);
		if (record.kind & AS_IT_IS)
			send(fd, record.bytes, record.size, MSG_NOSIGNAL);
		else
			message_send(fd, &message,
				     &(struct fd_list){ !!(record.kind & WITH_DESCRIPTOR),
							{ spare[0] } });
		serve();
		if (message_receive(fd, &message, NULL, 0) || message.status)
			continue;
		if (message.type == MESSAGE_OPEN_LANE)
			last_lane = message;
		if (message.type == MESSAGE_CM && message.cm.what == CM_COMMAND_BIND)
			handle = message.cm.handle;
	}
	for (int i = 0; i < 2; i++) {
		close(sockets[i]);
		close(spare[i]);
	}
	for (int turns = 0; clients_exist(); turns++) {
		require(turns < 1000);
		serve();
	}
	/* No shared object outlives its users. */
	for (uint32_t i = 0; i < shared->xrc.targets_used; i++)
		require(!shared->xrc.targets[i].domain);
	shared->down = 0;
	return 0;
}
