/* Lists the devices that are plugged in. */
#include "verbs/device_list.h"

#include <infiniband/urnicdv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/plugs.h"
#include "objects/object.h"

/* Only grows, at its head. Atomic. */
static struct device *devices;

static void describe(struct device *device)
{
	struct ibv_device *ibv = &device->ibv;
	const char *name = settings_get()->name;

	ibv->node_type = IBV_NODE_CA;
	ibv->transport_type = IBV_TRANSPORT_IB;
	snprintf(ibv->name, sizeof(ibv->name), "%s%u", name, device->number);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u", device->number);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs%u",
		 device->number);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s%u", name,
		 device->number);
}

struct ibv_device *device_present(uint32_t number)
{
	uint32_t life = plugs_life(number);

	if (life % 2 || number >= (uint32_t)settings_get()->devices)
		return null_with(ENODEV);
	for (;;) {
		struct device *head = load_acquire(&devices);

		for (struct device *device = head; device; device = device->next)
			if (device->number == number && device->life == life)
				return &device->ibv;

		struct device *fresh = malloc(sizeof(*fresh));

		if (!fresh)
			return NULL;
		*fresh = (struct device){ .number = number, .life = life, .next = head };
		describe(fresh);
		if (!__atomic_compare_exchange_n(&devices, &head, fresh, false, __ATOMIC_RELEASE,
						 __ATOMIC_RELAXED))
			free(fresh);
	}
}

const struct device *device_find(const struct ibv_device *ibv)
{
	const struct device *device = load_acquire(&devices);

	while (device && &device->ibv != ibv)
		device = device->next;
	return device;
}

static bool is_set(const char *variable)
{
	return strcmp(getenv(variable) ?: "0", "0") != 0;
}

/* libibverbs reads these at its first listing too. */
static void read_environment(void)
{
	destroys_after_removal =
		is_set("RDMAV_ALLOW_DISASSOC_DESTROY") || is_set("MLX4_DEVICE_FATAL_CLEANUP");
}

/* The name of an interface may only be mistyped. */
static void say_why_none(void)
{
	char problem[PROBLEM_SIZE];

	if (!interfaces_check(settings_get(), problem))
		say_once("%s", problem);
	else
		explain("get_device_list finds no device: they are unplugged");
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int count = 0;

	if (num_devices)
		*num_devices = 0;
	if (!settings_get())
		return null_with(EINVAL);

	struct ibv_device **list = calloc(MAX_DEVICES + 1, sizeof(struct ibv_device *));

	if (!list)
		return NULL;
	pthread_once(&once, read_environment);

	int saved_errno = errno;

	plugs_refresh();
	for (uint32_t number = 0; number < MAX_DEVICES; number++) {
		list[count] = device_present(number);
		if (!list[count] && errno != ENODEV) {
			free(list);
			return NULL;
		}
		count += list[count] != NULL;
	}
	if (!count)
		say_why_none();
	if (num_devices)
		*num_devices = count;
	errno = saved_errno;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT int ibv_get_device_index(struct ibv_device *ibv)
{
	const struct device *device = device_find(ibv);

	return device ? (int)plugs_index(device->number, device->life) : -1;
}

EXPORT bool urnicdv_is_supported(struct ibv_device *device)
{
	return device_find(device);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *ibv)
{
	return ibv ? ibv->name : NULL;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *ibv)
{
	struct port_info info;

	if (!urnicdv_is_supported(ibv))
		return 0;
	port_info_get(&info, false);
	return htobe64(device_guid(info.guid, device_find(ibv)->number));
}
