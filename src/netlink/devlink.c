/* The generic netlink family "devlink": the devices, their firmware, and whether RoCE is on. */
#include "netlink/devlink.h"

#include <errno.h>
#include <linux/devlink.h>
#include <linux/genetlink.h>
#include <stdio.h>
#include <string.h>

#include "abi/settings.h"
#include "base/identity.h"
#include "base/log.h"
#include "client/plugs.h"

/* The kernel gives each family any free number. */
#define FAMILY_ID 0x20
#define BUS "pci"
#define PARAMETER "enable_roce"
/* The kernel's NLA_FLAG: the value is true if its attribute is there. */
#define TYPE_BOOLEAN 6

_Static_assert(DEVLINK_ATTR_PARAM_NAME < REQUEST_ATTRIBUTES, "a request keeps that attribute");

bool devlink_is_asking(void)
{
	return !strcmp(program_invocation_short_name, "devlink") && settings_get() &&
	       settings_get()->mlx5dv;
}

static void begin(struct reply *reply, uint8_t command)
{
	struct genlmsghdr header = { .cmd = command, .version = DEVLINK_GENL_VERSION };

	reply_begin(reply);
	reply_append(reply, &header, sizeof(header));
}

static int get_family(const struct request *request, struct reply *reply)
{
	if (!request_string_is(request, CTRL_ATTR_FAMILY_NAME, DEVLINK_GENL_NAME))
		return ENOENT;
	begin(reply, CTRL_CMD_NEWFAMILY);
	put_string(reply, CTRL_ATTR_FAMILY_NAME, DEVLINK_GENL_NAME);
	put_bytes(reply, CTRL_ATTR_FAMILY_ID, &(uint16_t){ FAMILY_ID }, sizeof(uint16_t));
	put_u32(reply, CTRL_ATTR_VERSION, DEVLINK_GENL_VERSION);
	put_u32(reply, CTRL_ATTR_MAXATTR, DEVLINK_ATTR_MAX);
	return 0;
}

static void put_info(struct reply *reply)
{
	put_string(reply, DEVLINK_ATTR_INFO_DRIVER_NAME, "urnic");

	size_t version = nest_begin(reply, DEVLINK_ATTR_INFO_VERSION_RUNNING);

	put_string(reply, DEVLINK_ATTR_INFO_VERSION_NAME, "fw");
	put_string(reply, DEVLINK_ATTR_INFO_VERSION_VALUE, FIRMWARE_VERSION);
	nest_end(reply, version);
}

static void put_parameter(struct reply *reply)
{
	size_t parameter = nest_begin(reply, DEVLINK_ATTR_PARAM);

	put_string(reply, DEVLINK_ATTR_PARAM_NAME, PARAMETER);
	put_bytes(reply, DEVLINK_ATTR_PARAM_GENERIC, "", 0);
	put_u8(reply, DEVLINK_ATTR_PARAM_TYPE, TYPE_BOOLEAN);

	size_t values = nest_begin(reply, DEVLINK_ATTR_PARAM_VALUES_LIST);
	size_t value = nest_begin(reply, DEVLINK_ATTR_PARAM_VALUE);

	put_u8(reply, DEVLINK_ATTR_PARAM_VALUE_CMODE, DEVLINK_PARAM_CMODE_DRIVERINIT);
	if (!settings_get()->infiniband)
		put_bytes(reply, DEVLINK_ATTR_PARAM_VALUE_DATA, "", 0);
	nest_end(reply, value);
	nest_end(reply, values);
	nest_end(reply, parameter);
}

/* A request that names no device is about all. Returns whether it is about any. */
static bool put_devices(uint8_t command, const struct request *request, struct reply *reply)
{
	bool any = false;

	plugs_refresh();
	for (uint32_t device = 0; device < (uint32_t)settings_get()->devices; device++) {
		char name[32];

		snprintf(name, sizeof(name), PCI_DOMAIN ":%02u:00.0", device + 1);
		if (!plugs_has(device) ||
		    (request_has(request, DEVLINK_ATTR_DEV_NAME) &&
		     !(request_string_is(request, DEVLINK_ATTR_BUS_NAME, BUS) &&
		       request_string_is(request, DEVLINK_ATTR_DEV_NAME, name))))
			continue;
		begin(reply, command == DEVLINK_CMD_GET ? DEVLINK_CMD_NEW : command);
		put_string(reply, DEVLINK_ATTR_BUS_NAME, BUS);
		put_string(reply, DEVLINK_ATTR_DEV_NAME, name);
		if (command == DEVLINK_CMD_INFO_GET)
			put_info(reply);
		if (command == DEVLINK_CMD_PARAM_GET)
			put_parameter(reply);
		any = true;
	}
	return any;
}

static int run(uint8_t command, const struct request *request, struct reply *reply)
{
	/* Some versions list the ports before all else. These devices have no switch, and so none.
	 */
	if (command == DEVLINK_CMD_PORT_GET && reply_is_dump(reply))
		return 0;
	if (command != DEVLINK_CMD_GET && command != DEVLINK_CMD_INFO_GET &&
	    command != DEVLINK_CMD_PARAM_GET)
		return refuse(
			EOPNOTSUPP,
			"devlink: command %u refused: urnic only shows devices, their info and "
			"their parameters",
			command);
	if (request_has(request, DEVLINK_ATTR_PARAM_NAME) &&
	    !request_string_is(request, DEVLINK_ATTR_PARAM_NAME, PARAMETER))
		return refuse(EINVAL, "devlink: request refused: the only parameter is " PARAMETER);
	if (!put_devices(command, request, reply) && !reply_is_dump(reply))
		return refuse(ENODEV, "devlink: request refused: it names none of urnic's devices");
	return 0;
}

int devlink_answer(const char *body, size_t size, struct reply *reply)
{
	struct genlmsghdr header;
	struct request request;

	if (size < sizeof(header))
		return refuse(EINVAL, "devlink: request refused: it has no command");
	memcpy(&header, body, sizeof(header));

	int err = request_parse(&request, body + sizeof(header), size - sizeof(header));

	if (err)
		return err;
	if (reply->request.nlmsg_type == GENL_ID_CTRL)
		return header.cmd == CTRL_CMD_GETFAMILY ? get_family(&request, reply) : EOPNOTSUPP;
	return reply->request.nlmsg_type == FAMILY_ID ? run(header.cmd, &request, reply) : ENOENT;
}
