/* urnic's own table is in the order of the addresses. A card's keeps places for certain kinds. */
#include "host/gid_table.h"

static enum gid_place place_of(const struct gid_entry *entry)
{
	enum gid_place place = PLACE_IPV6_V2;

	if (gid_is_ipv4(&entry->gid))
		place = PLACE_IPV4_V2;
	else if (IN6_IS_ADDR_LINKLOCAL(&entry->gid))
		place = PLACE_LINK_LOCAL_V2;
	return place - (entry->type == IBV_GID_TYPE_ROCE_V1);
}

/* A card has a link-local GID from its MAC address, even where its interface has no IPv6. */
static void add_default_gid(struct gid_list *list, uint64_t guid)
{
	struct gid_entry entry = list->entries[0];

	for (uint32_t i = 0; i < list->count; i++)
		if (place_of(&list->entries[i]) == PLACE_LINK_LOCAL_V2 &&
		    list->entries[i].ifindex == entry.ifindex)
			return;
	entry.gid = infiniband_gid(guid);
	entry.added_at = 0;
	list->count = MIN(list->count + 1, MAX_GIDS);
	memmove(list->entries + 1, list->entries, (list->count - 1) * sizeof(entry));
	list->entries[0] = entry;
}

/* On a card, each address has v1 and then v2. Otherwise v1 comes last, so that v2 keeps its
 * indexes. */
static void add_roce_v1(struct gid_list *list, bool in_pairs)
{
	struct gid_list v2 = *list;
	uint32_t count = MIN(v2.count, MAX_GIDS / 2);

	list->count = 2 * count;
	for (size_t i = 0; i < count; i++) {
		struct gid_entry *v1 = &list->entries[in_pairs ? 2 * i : count + i];

		*v1 = list->entries[in_pairs ? 2 * i + 1 : i] = v2.entries[i];
		v1->type = IBV_GID_TYPE_ROCE_V1;
	}
}

static bool same_entry(const struct gid_entry *a, const struct gid_entry *b)
{
	return a->ifindex == b->ifindex && a->type == b->type && a->added_at == b->added_at &&
	       gid_equal(&a->gid, &b->gid);
}

/* Empties the table's entries that are gone, and the list's that the table has already. */
static void keep_known(struct port_info *info, struct gid_list *list)
{
	for (struct gid_entry *entry = info->gids; entry < info->gids + MAX_GIDS; entry++) {
		uint32_t i = 0;

		while (i < list->count && !(entry->ifindex && same_entry(entry, &list->entries[i])))
			i++;
		if (i < list->count)
			list->entries[i].ifindex = 0;
		else
			memset(entry, 0, sizeof(*entry));
	}
}

static void place(const struct model *model, struct port_info *info, const struct gid_entry *entry,
		  uint32_t reserved)
{
	for (int index = 0; index < MAX_GIDS; index++) {
		if (!info->gids[index].ifindex && !(reserved >> index & 1) &&
		    (index >= model->gid_count || model->gid_places[index] == place_of(entry))) {
			info->gids[index] = *entry;
			return;
		}
	}
}

void gid_table_update(const struct settings *settings, struct gid_list *addresses,
		      uint32_t reserved, struct port_info *info)
{
	const struct model *model = &settings->model;

	if (model->gid_count && addresses->count)
		add_default_gid(addresses, device_guid(info->guid, info->device));
	if (model->gid_count ? model_has_roce_v1(model) : settings->raw)
		add_roce_v1(addresses, model->gid_count);
	keep_known(info, addresses);
	for (uint32_t i = 0; i < addresses->count; i++)
		if (addresses->entries[i].ifindex)
			place(model, info, &addresses->entries[i], reserved);
}
