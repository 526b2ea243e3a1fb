/* Commands to the processes, from `urnic stat`, `urnic fault`, netlink and the agent itself. */
#pragma once
#include "agent/core/client.h"

/* Returns the client's end of its socket, or -1 with errno. */
int commands_open(struct client *client);
void commands_close(struct client *client);

/* Carries out a MESSAGE_COMMAND. `fds` may hold the socket for reports. Returns 0 or an errno. */
int commands_pass_on(struct device_command *command, const struct fd_list *fds);

/* Answers a MESSAGE_PROCESS. After the last it returns ENOENT, with the most devices that any
 * client has, open or not. */
int commands_next_process(struct process_facts *facts);

/* The client has opened this lane. Its peers may ask who that was when it is long gone. */
void commands_note_lane(const struct client *client, uint32_t lane_id);
/* Answers a MESSAGE_LAST_OWNER, or returns ENOENT. */
int commands_last_owner(struct process_facts *facts);

/* After a client has come or gone. Lines that nobody wants must not use up the rate limit. */
void commands_note_clients(void);

/* A number that changes with the host's interfaces and addresses, or 0 if they cannot be followed.
 */
uint32_t commands_interface_changes(void);

/* Makes explain() speak through the clients that want reasons, and follows the interfaces. */
void commands_init(void);

/* Has every process look at its ports again. */
void commands_rescan(void);
