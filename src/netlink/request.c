/* Indexes a netlink request's attributes by their type, and checks the common ones. */
#include "netlink/request.h"

#include <string.h>

#include "abi/settings.h"
#include "base/log.h"
#include "client/plugs.h"

int request_parse(struct request *request, const char *bytes, size_t size)
{
	memset(request, 0, sizeof(*request));
	for (size_t offset = 0; offset + NLA_HDRLEN <= size;) {
		struct nlattr header;

		memcpy(&header, bytes + offset, sizeof(header));
		if (header.nla_len < NLA_HDRLEN || header.nla_len > size - offset)
			return refuse(EINVAL,
				      "netlink: request refused: an attribute's length is wrong");

		int type = header.nla_type & NLA_TYPE_MASK;

		if (type < REQUEST_ATTRIBUTES) {
			request->attributes[type].value = bytes + offset + NLA_HDRLEN;
			request->attributes[type].size = header.nla_len - NLA_HDRLEN;
		}
		offset += NLA_ALIGN(header.nla_len);
	}
	return 0;
}

int request_u32(const struct request *request, uint16_t type, uint32_t *value)
{
	if (request->attributes[type].size < sizeof(*value))
		return refuse(EINVAL, "netlink: request refused: attribute %u is missing or short",
			      type);
	memcpy(value, request->attributes[type].value, sizeof(*value));
	return 0;
}

bool request_string_is(const struct request *request, uint16_t type, const char *text)
{
	const char *value = request->attributes[type].value;

	return value && strnlen(value, request->attributes[type].size) == strlen(text) &&
	       !memcmp(value, text, strlen(text));
}

int request_device(const struct request *request, uint32_t *device)
{
	uint32_t index, port = 1;

	if (request_u32(request, RDMA_NLDEV_ATTR_DEV_INDEX, &index) ||
	    (request_has(request, RDMA_NLDEV_ATTR_PORT_INDEX) &&
	     request_u32(request, RDMA_NLDEV_ATTR_PORT_INDEX, &port)))
		return EINVAL;
	*device = index % MAX_DEVICES;
	plugs_refresh();
	if (*device >= (uint32_t)settings_get()->devices || port != 1 || !plugs_has(*device) ||
	    index != plugs_index(*device, plugs_life(*device)))
		return refuse(EINVAL, "netlink: request refused: there is no port %u of device %u",
			      port, index);
	return 0;
}

int request_port(const struct request *request, uint32_t *device)
{
	return request_u32(request, RDMA_NLDEV_ATTR_PORT_INDEX, &(uint32_t){ 0 })
		       ?: request_device(request, device);
}
