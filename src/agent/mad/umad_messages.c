/* Writes and reads the messages of a umadN file. */
#include "agent/mad/umad_messages.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/sys.h"

struct ib_user_mad_hdr umad_message_header(const struct port_info *info, uint32_t device,
					   const struct datagram *datagram)
{
	const struct route *from = &datagram->route;
	uint8_t class = datagram->bytes[MAD_CLASS];
	struct ib_user_mad_hdr header = { .qpn = htobe32(!class_is_subnet(class)),
					  .lid = htobe16(route_source_lid(from)),
					  .sl = from->sl,
					  .grh_present = !(from->flags & ROUTE_NO_GRH) };

	if (from->link != LINK_SUBNET && class == CLASS_SUBNET_DIRECTED)
		header.lid = htobe16(PERMISSIVE_LID);
	if (from->link == LINK_SUBNET && !class_is_subnet(class)) {
		header.qpn = htobe32(datagram->peer_qp);
		header.path_bits = lid_path_bits(from->dlid, from->lmc);
		header.pkey_index = (uint16_t)MAX(subnet_find_pkey(device, from->pkey), 0);
	}
	if (!header.grh_present)
		return header;
	header.gid_index =
		(uint8_t)MAX(port_info_own_index(info, port_info_find_gid_of(info, &from->dgid,
									     route_gid_type(from))),
			     0);
	header.hop_limit = UINT8_MAX;
	header.traffic_class = from->traffic_class;
	header.flow_label = htobe32(from->flow_label);
	memcpy(header.gid, &from->sgid, sizeof(header.gid));
	return header;
}

bool umad_message_write(int socket, struct ib_user_mad_hdr *header, bool with_pkey,
			const uint8_t *message, size_t size)
{
	struct iovec parts[] = { { header, with_pkey ? sizeof(*header)
						     : sizeof(struct ib_user_mad_hdr_old) },
				 { (void *)message, MIN(size, MAD_SIZE) } };
	uint64_t control[CMSG_SPACE(sizeof(int)) / sizeof(uint64_t)] = { 0 };
	struct msghdr sent = { .msg_iov = parts, .msg_iovlen = 2 };
	int fd = size > MAD_SIZE ? memfd_create("urnic-mad", MFD_CLOEXEC) : -1;

	header->length = (uint32_t)(parts[0].iov_len + size);
	if (size > MAD_SIZE) {
		sent.msg_control = control;
		sent.msg_controllen = sizeof(control);
		*CMSG_FIRSTHDR(&sent) = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
							  .cmsg_level = SOL_SOCKET,
							  .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(CMSG_FIRSTHDR(&sent)), &fd, sizeof(fd));
	}

	bool ok = (size <= MAD_SIZE || sys_write(fd, message, size) == (ssize_t)size) &&
		  sys_sendmsg(socket, &sent, MSG_DONTWAIT) >= 0;

	fd_close(fd);
	return ok;
}

uint8_t *umad_message_read(const struct message_mad *send, const struct fd_list *fds)
{
	uint8_t *whole = send->size <= MAX_MAD_MESSAGE ? malloc(send->size) : null_with(EINVAL);

	if (whole && send->size <= MAD_SIZE)
		return memcpy(whole, send->bytes, send->size);
	if (!whole || (fds->count == 1 && pread(fds->fds[0], whole, send->size, 0) == send->size))
		return whole;
	free(whole);
	return null_with(EINVAL);
}
