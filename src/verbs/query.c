/* Queries of the device, its port, and the GID and P_Key tables. */
#include "abi/port_view.h"
#include "base/identity.h"
#include "client/files.h"
#include "engine/tag_matching.h"
#include "verbs/ops.h"
#include "wire/rss.h"

#undef ibv_query_port

/* What the exported ibv_query_port() may write: the struct as it was before `flags`. */
#define COMPAT_PORT_ATTR_SIZE 48
/* Where later headers have active_speed_ex, a uint32_t. */
#define ACTIVE_SPEED_EX_AT 52
#define SYSFS_GID_TYPE_ROCE_V2 1

#define MBPS_PER_SPEED_UNIT 100

static int limit(enum limit which)
{
	return (int)device_limit(which);
}

static void copy_out(void *to, size_t room, const void *from, size_t size)
{
	memset(to, 0, room);
	memcpy(to, from, MIN(room, size));
}

static int check_port(uint32_t port_num)
{
	return port_num == 1 ? 0
			     : refuse(EINVAL, "query refused: there is no port %u, only port 1",
				      port_num);
}

static int check_query(struct ibv_context *context, uint32_t port_num)
{
	return context_check_present(to_context(context)) ?: check_port(port_num);
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	__be64 guid = ibv_get_device_guid(context->device);
	bool has_raw_qps = settings_get()->raw && limit(LIMIT_RAW_QPS);
	int err = context_check_present(to_context(context));

	if (err)
		return verb_result(err);

	*attr = (struct ibv_device_attr){
		.fw_ver = FIRMWARE_VERSION,
		.node_guid = guid,
		.sys_image_guid = in_subnet() ? htobe64(subnet_of(device_of(context))
								->nodes[lab_host]
								.system_guid)
					      : guid,
		.max_mr_size = device_limit(LIMIT_MR_SIZE),
		.page_size_cap = ~(uint64_t)0xfff,
		.vendor_id = settings_get()->mlx5dv ? CONNECTX_VENDOR_ID : VENDOR_ID,
		.vendor_part_id =
			settings_get()->mlx5dv ? settings_get()->model.part_id : VENDOR_PART_ID,
		.max_qp = limit(LIMIT_QP),
		.max_qp_wr = limit(LIMIT_QP_WR),
		.device_cap_flags = device_flags(settings_get()),
		.max_raw_ethy_qp = has_raw_qps ? limit(LIMIT_QP) : 0,
		.max_sge = limit(LIMIT_SGE),
		.max_sge_rd = limit(LIMIT_READ_SGE),
		.max_cq = limit(LIMIT_CQ),
		.max_cqe = limit(LIMIT_CQE),
		.max_mr = limit(LIMIT_MR),
		.max_pd = limit(LIMIT_PD),
		.max_qp_rd_atom = limit(LIMIT_SERVED_READS),
		.max_res_rd_atom = limit(LIMIT_SERVED_READS) * limit(LIMIT_QP),
		.max_qp_init_rd_atom = limit(LIMIT_SENT_READS),
		.atomic_cap = limit(LIMIT_ATOMICS),
		.max_mw = limit(LIMIT_MW),
		.max_mcast_grp = limit(LIMIT_GROUPS),
		.max_mcast_qp_attach = limit(LIMIT_GROUP_QPS),
		.max_total_mcast_qp_attach = limit(LIMIT_GROUPS) * limit(LIMIT_GROUP_QPS),
		.max_ah = limit(LIMIT_AH),
		.max_srq = limit(LIMIT_SRQ),
		.max_srq_wr = limit(LIMIT_SRQ) ? limit(LIMIT_SRQ_WR) : 0,
		.max_srq_sge = limit(LIMIT_SRQ) ? limit(LIMIT_SRQ_SGE) : 0,
		.max_pkeys = in_subnet() ? MAX_PKEYS : 1,
		.local_ca_ack_delay = ACK_DELAY_EXPONENT,
		.phys_port_cnt = 1,
	};
	return 0;
}

static void describe_offloads(struct ibv_device_attr_ex *all)
{
	if (all->orig_attr.device_cap_flags & IBV_DEVICE_UD_IP_CSUM)
		all->tso_caps.supported_qpts |= 1 << IBV_QPT_UD;
	if (all->orig_attr.max_raw_ethy_qp)
		all->tso_caps.supported_qpts |= 1 << IBV_QPT_RAW_PACKET;
	if (all->tso_caps.supported_qpts)
		all->tso_caps.max_tso = MAX_TSO;
	if (all->orig_attr.max_raw_ethy_qp && limit(LIMIT_RSS_TABLE)) {
		all->rss_caps =
			(struct ibv_rss_caps){ 1 << IBV_QPT_RAW_PACKET, (uint32_t)limit(LIMIT_QP),
					       (uint32_t)limit(LIMIT_RSS_TABLE), RSS_FIELDS,
					       IBV_RX_HASH_FUNC_TOEPLITZ };
		all->max_wq_type_rq = (uint32_t)limit(LIMIT_QP);
	}
	if (limit(LIMIT_TAGS) && limit(LIMIT_SRQ))
		all->tm_caps =
			(struct ibv_tm_caps){ MAX_RENDEZVOUS_HEADER, (uint32_t)limit(LIMIT_TAGS),
					      IBV_TM_CAP_RC, (uint32_t)limit(LIMIT_QP_WR), 1 };
	if (limit(LIMIT_CQ_PERIOD))
		all->cq_mod_caps =
			(struct ibv_cq_moderation_caps){ UINT16_MAX,
							 (uint16_t)limit(LIMIT_CQ_PERIOD) };
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex all = {
		.odp_caps = { limit(LIMIT_ODP),
			      { limit(LIMIT_RC_ODP), limit(LIMIT_UC_ODP), limit(LIMIT_UD_ODP) } },
		.max_dm_size = device_limit(LIMIT_DEVICE_MEMORY),
		.xrc_odp_caps = (uint32_t)limit(LIMIT_XRC_ODP),
		.phys_port_cnt_ex = 1,
	};

	if ((input && input->comp_mask) || size < sizeof(all.orig_attr))
		return refuse(EINVAL,
			      "query_device_ex refused: unknown comp_mask, or too small a struct");
	int err = ibv_query_device(context, &all.orig_attr);

	if (err)
		return err;
	describe_offloads(&all);
	if (limit(LIMIT_TIMESTAMPS)) {
		all.completion_timestamp_mask = UINT64_MAX;
		all.hca_core_clock = device_ticks(MILLISECOND); /* in kHz */
	}
	if (limit(LIMIT_RATE_LIMITS))
		all.packet_pacing_caps.supported_qpts =
			1 << IBV_QPT_RC | 1 << IBV_QPT_UC | 1 << IBV_QPT_UD;
	if (all.orig_attr.max_raw_ethy_qp) {
		all.raw_packet_caps =
			IBV_RAW_PACKET_CAP_CVLAN_STRIPPING | IBV_RAW_PACKET_CAP_IP_CSUM;
		all.packet_pacing_caps.supported_qpts |= 1 << IBV_QPT_RAW_PACKET;
	}
	if (all.packet_pacing_caps.supported_qpts) {
		all.packet_pacing_caps.qp_rate_limit_min = 1;
		all.packet_pacing_caps.qp_rate_limit_max = PORT_GBPS * 1000000;
	}
	all.device_cap_flags_ex = all.orig_attr.device_cap_flags |
				  (limit(LIMIT_FLUSH) ? DEVICE_FLUSHES : 0) |
				  (limit(LIMIT_ATOMIC_WRITE) ? DEVICE_ATOMIC_WRITE : 0);
	copy_out(attr, size, &all, sizeof(all));
	return 0;
}

static int query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr,
		      size_t size)
{
	struct port_info info;
	int err = check_query(context, port_num) ?: injected_failure(TARGET_QUERY_PORT);

	if (err)
		return verb_result(err);

	struct message_port port = files_read_port(device_of(context));

	port_info_get_current(&info, port.interface_changes);

	struct port_view view;

	port_view_of(&view, &info, device_of(context), port.down);

	struct ibv_port_attr all = {
		.state = view.state,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = tell_mtu(view.mtu),
		.lid = view.lid,
		.sm_lid = view.manager_lid,
		.lmc = view.lmc,
		.sm_sl = view.manager_sl,
		.subnet_timeout = view.subnet_timeout,
		.gid_tbl_len = MAX_GIDS,
		.port_cap_flags = view.capabilities,
		.port_cap_flags2 = view.more_capabilities,
		.max_msg_sz = (uint32_t)device_limit(LIMIT_MESSAGE),
		.bad_pkey_cntr = (uint32_t)port.counters.value[COUNT_BAD_PKEY],
		.qkey_viol_cntr = (uint32_t)port.counters.value[COUNT_BAD_QKEY],
		.pkey_tbl_len = (uint16_t)view.pkey_count,
		.max_vl_num = view.lanes,
		.active_width = view.width,
		.active_speed = (uint8_t)MIN(view.speed, PORT_SPEED_NDR),
		.phys_state = view.physical,
		.link_layer = info.infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
		.flags = info.infiniband ? 0 : IBV_QPF_GRH_REQUIRED,
	};

	copy_out(attr, size, &all, sizeof(all));
	if (size >= ACTIVE_SPEED_EX_AT + sizeof(uint32_t))
		memcpy((char *)attr + ACTIVE_SPEED_EX_AT, &(uint32_t){ view.speed },
		       sizeof(uint32_t));
	return 0;
}

EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num,
			  struct _compat_ibv_port_attr *attr)
{
	return query_port(context, port_num, (struct ibv_port_attr *)attr, COMPAT_PORT_ATTR_SIZE);
}

/* Newer than the headers that we build with. The speed is in units of 100 Mb/s. */
EXPORT int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *speed);
int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *speed)
{
	const struct model *model = &settings_get()->model;

	(void)context;
	/* ibv_devinfo asks this of every card, and does without. So --explain says nothing. */
	if (!device_limit(LIMIT_NEWEST_VERBS))
		return verb_result(EOPNOTSUPP);
	*speed = port_lanes(model->width) * port_lane_mbps(model->speed) / MBPS_PER_SPEED_UNIT;
	return verb_result(check_port(port_num));
}

static void follow_addresses(void)
{
	struct port_info info;

	if (!reentered())
		port_info_follow(&info, files_read_port(0).interface_changes);
}

/* Returns ENODATA for an empty entry. */
static int read_gid(struct ibv_context *context, uint32_t port_num, uint32_t index,
		    struct ibv_gid_entry *result)
{
	struct gid_entry entry;
	int err = check_query(context, port_num);

	if (err)
		return err;
	if (!port_info_get_gid(device_of(context), index, &entry))
		return refuse(EINVAL, "query refused: GID index %u is past the table's %d entries",
			      index, MAX_GIDS);
	if (entry.ifindex)
		gid_slot_note_read(port_info_slot(device_of(context), index));
	*result =
		(struct ibv_gid_entry){ .gid_index = index,
					.port_num = port_num,
					.gid_type = entry.type,
					.ndev_ifindex =
						entry.type == IBV_GID_TYPE_IB ? 0 : entry.ifindex };
	memcpy(&result->gid, &entry.gid, sizeof(result->gid));
	return entry.ifindex ? 0 : ENODATA;
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
			 union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	follow_addresses();

	int err = read_gid(context, port_num, (uint32_t)index, &entry);

	if (err && err != ENODATA)
		return minus_one_with(err);
	*gid = entry.gid;
	return 0;
}

/* Private to rdma-core, under a version that changes with releases, so it is exported with none. */
EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
			      int *type);
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index, int *type)
{
	struct ibv_gid_entry entry;

	follow_addresses();

	int err = read_gid(context, port_num, index, &entry);
	if (err && err != ENODATA)
		return minus_one_with(err);
	*type = err || entry.gid_type != IBV_GID_TYPE_ROCE_V2 ? 0 : SYSFS_GID_TYPE_ROCE_V2;
	return 0;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t index,
			     struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	struct ibv_gid_entry found;

	if (flags || size < sizeof(found))
		return verb_result(refuse(
			EINVAL, "query_gid_ex refused: unknown flags, or too small a struct"));
	follow_addresses();

	int err = read_gid(context, port_num, index, &found);
	if (!err)
		copy_out(entry, size, &found, sizeof(found));
	return verb_result(err);
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				    size_t room, uint32_t flags, size_t size)
{
	struct ibv_gid_entry found;
	size_t count = 0;
	if (flags || size < sizeof(found))
		return -refuse(EINVAL,
			       "query_gid_table refused: unknown flags, or too small a struct");
	if (context_check_present(to_context(context)))
		return -EIO;
	follow_addresses();
	for (uint32_t index = 0; index < MAX_GIDS; index++) {
		if (read_gid(context, 1, index, &found))
			continue;
		if (count == room)
			return -refuse(EINVAL,
				       "query_gid_table refused: there are more than %zu GIDs",
				       room);
		copy_out((char *)entries + count++ * size, size, &found, sizeof(found));
	}
	return (ssize_t)count;
}

static void read_pkeys(struct ibv_context *context, struct port_view *view)
{
	struct port_info info;

	port_info_get(&info, false);
	port_view_of(view, &info, device_of(context), false);
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	struct port_view view;
	int err = check_query(context, port_num);

	if (err)
		return minus_one_with(err);
	read_pkeys(context, &view);
	if (index < 0 || index >= view.pkey_count)
		return minus_one_with(refuse(EINVAL,
					     "query_pkey refused: the table's last index is %d",
					     view.pkey_count - 1));
	*pkey = htobe16(view.pkeys[index]);
	return 0;
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	struct port_view view;
	int err = check_query(context, port_num);

	if (err)
		return minus_one_with(err);
	read_pkeys(context, &view);
	for (int index = 0; index < view.pkey_count; index++)
		if (view.pkeys[index] == be16toh(pkey))
			return index;
	return minus_one_with(
		refuse(ENOENT, "get_pkey_index refused: the table has no %#x", be16toh(pkey)));
}

static int query_clock(struct ibv_context *context, struct ibv_values_ex *values)
{
	(void)context;
	if (!limit(LIMIT_TIMESTAMPS))
		return refuse_lacking("query_rt_values", "clock", LIMIT_TIMESTAMPS);
	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return refuse(EOPNOTSUPP, "query_rt_values refused: unknown comp_mask");
	/* As on cards, the raw count of ticks goes whole into the nanoseconds. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)device_ticks(sys_now()) };
	return 0;
}

void query_set_ops(struct verbs_context *verbs)
{
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
	verbs->query_device_ex = query_device_ex;
	verbs->query_port = query_port;
	verbs->query_rt_values = query_clock;
}
