/* What passes through a umadN file: a header in the kernel's form, and then a message. */
#pragma once

#include "agent/mad/post.h"

#include <rdma/ib_user_mad.h>

/* Says where a datagram has come from. `info` is the whole port info of the file's process. */
struct ib_user_mad_hdr umad_message_header(const struct port_info *info, uint32_t device,
					   const struct datagram *datagram);

/* A message that is longer than a datagram goes in a memfd, beside its start. */
bool umad_message_write(int socket, struct ib_user_mad_hdr *header, bool with_pkey,
			const uint8_t *message, size_t size);

/* The whole message of a MAD_SEND, from malloc(); or NULL with errno. */
uint8_t *umad_message_read(const struct message_mad *send, const struct fd_list *fds);
