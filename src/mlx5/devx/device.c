/* The commands that ask about the device. A capability's bit is set only for what works. */
#include "base/identity.h"
#include "host/gid_uses.h"
#include "memory/nesting.h"
#include "mlx5/devx/commands.h"

enum capability_page {
	PAGE_GENERAL = 0,
	PAGE_PAGING = 2,
	PAGE_ATOMICS = 3,
	PAGE_ROCE = 4,
	PAGE_LAST = 0x25,
};

#define ATOMICS_OF_4_AND_8_BYTES (1 << 2 | 1 << 3)
#define PLAIN_AND_MASKED_ATOMICS 0xf
#define ROCE_V1_AND_V2 (1 << 0 | 1 << 2)
#define IPV4_AND_IPV6 3
#define ROCE_PORT 4791
#define NANOSECOND_CLOCK_KHZ 1000000

struct capability {
	uint32_t field;
	uint64_t value;
};

static uint32_t log_of(uint64_t limit)
{
	return limit ? (uint32_t)(63 - __builtin_clzll(limit)) : 0;
}

static void put_all(uint8_t *page, const struct capability *list, size_t count)
{
	for (size_t i = 0; i < count; i++)
		field_set(page, (enum field)list[i].field, list[i].value);
}

static void put_general(uint8_t *page, const struct context *context)
{
	const struct settings *settings = settings_get();
	uint32_t khz = settings->model.clock_khz ?: NANOSECOND_CLOCK_KHZ;
	const struct capability list[] = {
		{ FIELD(0x30, 16), context->listener.device },		     /* vhca_id */
		{ FIELD(0x80, 8), log_of(device_limit(LIMIT_SRQ_WR) + 1) },  /* log_max_srq_sz */
		{ FIELD(0x88, 8), log_of(device_limit(LIMIT_QP_WR)) },	     /* log_max_qp_sz */
		{ FIELD(0x9b, 5), log_of(device_limit(LIMIT_QP)) },	     /* log_max_qp */
		{ FIELD(0xab, 5), log_of(device_limit(LIMIT_SRQ)) },	     /* log_max_srq */
		{ FIELD(0xc8, 8), log_of(device_limit(LIMIT_CQE) + 1) },     /* log_max_cq_sz */
		{ FIELD(0xdb, 5), log_of(device_limit(LIMIT_CQ)) },	     /* log_max_cq */
		{ FIELD(0xea, 6), log_of(device_limit(LIMIT_MR)) },	     /* log_max_mkey */
		{ FIELD(0x14a, 6), log_of(device_limit(LIMIT_SENT_READS)) }, /* log_max_ra_req_qp */
		{ FIELD(0x15a, 6),
		  log_of(device_limit(LIMIT_SERVED_READS)) },		  /* log_max_ra_res_qp */
		{ FIELD(0x1ab, 5), ACK_DELAY_EXPONENT },		  /* local_ca_ack_delay */
		{ FIELD(0x1b6, 2), !settings->infiniband },		  /* port_type */
		{ FIELD(0x1b8, 8), 1 },					  /* num_ports */
		{ FIELD(0x1c3, 5), log_of(device_limit(LIMIT_MESSAGE)) }, /* log_max_msg */
		{ FIELD(0x1fc, 4), 1 },					  /* cqe_version */
		{ FIELD(0x200, 1), 1 },			    /* compact_address_vector */
		{ FIELD(0x21d, 1), !settings->infiniband }, /* roce */
		{ FIELD(0x220, 1), 1 },			    /* cq_oi */
		{ FIELD(0x222, 1), 1 },			    /* cq_moderation */
		{ FIELD(0x228, 1), 1 },			    /* block_lb_mc */
		{ FIELD(0x23d, 3), 7 },			    /* ud, uc and rc */
		{ FIELD(0x258, 8), 12 },		    /* log_pg_sz */
		{ FIELD(0x260, 1), 1 },			    /* bf */
		{ FIELD(0x26b, 5), 9 },			    /* log_bf_reg_size */
		{ FIELD(0x290, 16), MAX_ENTRY_BYTES },	    /* max_wqe_sz_sq */
		{ FIELD(0x2b0, 16), (uint64_t)MAX_SGE * SEGMENT_BYTES },     /* max_wqe_sz_rq */
		{ FIELD(0x32b, 5), log_of(device_limit(LIMIT_PD)) },	     /* log_max_pd */
		{ FIELD(0x383, 5), log_of(device_limit(LIMIT_SRQ)) },	     /* log_max_rmp */
		{ FIELD(0x3db, 5), log_of(device_limit(LIMIT_SRQ_WR) + 1) }, /* log_max_wq_sz */
		{ FIELD(0x4c0, 32), khz / 1000 },		    /* device_frequency_mhz */
		{ FIELD(0x4e0, 32), khz },			    /* device_frequency_khz */
		{ FIELD(0x12a, 6), log_of(DC_READ_DEPTH) },	    /* log_max_ra_req_dc */
		{ FIELD(0x13a, 6), log_of(DC_READ_DEPTH) },	    /* log_max_ra_res_dc */
		{ FIELD(0x21a, 1), 1 },				    /* dct */
		{ FIELD(0x21e, 1), !!device_limit(LIMIT_ATOMICS) }, /* atomic */
		{ FIELD(0x2d0, 16), MAX_ENTRY_BYTES },		    /* max_wqe_sz_sq_dc */
		{ FIELD(0x100, 8), MAX_INDIRECTION },		    /* max_indirection */
		{ FIELD(0x108, 1), 1 },				    /* fixed_buffer_size */
		{ FIELD(0x11a, 6), log_of(MAX_KEY_PIECES) },	    /* log_max_klm_list_size */
	};

	put_all(page, list, ARRAY_SIZE(list));
}

static void put_atomics(uint8_t *page)
{
	static const struct capability list[] = {
		{ FIELD(0x40, 2), 1 }, /* atomic_req_8B_endianness_mode: the host's */
		{ FIELD(0x46, 1), 1 }, /* and that mode is supported */
		{ FIELD(0x90, 16), PLAIN_AND_MASKED_ATOMICS }, /* atomic_operations */
		{ FIELD(0xb0, 16), ATOMICS_OF_4_AND_8_BYTES }, /* atomic_size_qp */
		{ FIELD(0xd0, 16), ATOMICS_OF_4_AND_8_BYTES }, /* atomic_size_dc */
	};

	put_all(page, list, ARRAY_SIZE(list));
}

/* Faults belong to the memory and not to the QP, so they are the same for a DevX QP. */
static void put_paging(uint8_t *page)
{
	/* In the order of the page: RC, UC, UD, XRC and DC. Each has six bits from the top. */
	const uint64_t services[] = { device_limit(LIMIT_RC_ODP), device_limit(LIMIT_UC_ODP),
				      device_limit(LIMIT_UD_ODP), device_limit(LIMIT_XRC_ODP),
				      device_limit(LIMIT_RC_ODP) &
					      ~(uint64_t)IBV_ODP_SUPPORT_RECV };

	for (uint32_t i = 0; i < ARRAY_SIZE(services); i++)
		for (uint32_t bit = 0; bit < 6; bit++)
			field_set(page, (enum field)FIELD(0x280 + 32 * i + bit, 1),
				  services[i] >> bit & 1);
	field_set(page, (enum field)FIELD(0x600, 1), 1); /* mem_page_fault */
}

static void put_roce(uint8_t *page)
{
	static const struct capability list[] = {
		{ FIELD(0x8c, 4), IPV4_AND_IPV6 },  /* l3_type */
		{ FIELD(0x98, 8), ROCE_V1_AND_V2 }, /* roce_version */
		{ FIELD(0xb0, 16), ROCE_PORT },	    /* r_roce_dest_udp_port */
		{ FIELD(0xc0, 16), 0xffff },	    /* r_roce_max_src_udp_port */
		{ FIELD(0xd0, 16), 0xc000 },	    /* r_roce_min_src_udp_port */
		{ FIELD(0xf0, 16), MAX_GIDS },	    /* roce_address_table_size */
	};

	put_all(page, list, ARRAY_SIZE(list));
}

/* The current capabilities are the greatest. A page of features that urnic lacks is all zeros. */
int query_capabilities(struct command *command)
{
	uint32_t which = get(command->in, IN_MODIFIER) >> 1;
	uint8_t *page = command->out + HEADER_BYTES;

	if (which > PAGE_LAST)
		return bad_parameter(command, "there is no page %#x of capabilities", which);
	if (which == PAGE_GENERAL)
		put_general(page, command->context);
	if (which == PAGE_PAGING && device_limit(LIMIT_ODP))
		put_paging(page);
	if (which == PAGE_ATOMICS && device_limit(LIMIT_ATOMICS))
		put_atomics(page);
	if (which == PAGE_ROCE && !settings_get()->infiniband)
		put_roce(page);
	return STATUS_OK;
}

int query_roce_address(struct command *command)
{
	uint32_t index = get(command->in, IN_GID_INDEX);
	uint8_t *address = command->out + HEADER_BYTES;
	struct port_info info;

	context_port_info(command->context, &info);
	if (info.infiniband || index >= MAX_GIDS)
		return bad_parameter(command, "the port has no RoCE address %u", index);

	const struct gid_entry *entry = &info.gids[index];

	if (!entry->ifindex)
		return STATUS_OK;
	gid_slot_note_read(port_info_slot(command->context->listener.device, index));
	memcpy(address, &entry->gid, sizeof(entry->gid));
	interface_mac(entry->ifname, address + ROCE_ADDRESS_MAC_AT);
	field_set(address, ROCE_ADDRESS_HAS_VLAN, info.vlan >= 0);
	field_set(address, ROCE_ADDRESS_VLAN, (uint64_t)MAX(info.vlan, 0));
	field_set(address, ROCE_ADDRESS_IS_IPV6, !gid_is_ipv4(&entry->gid));
	field_set(address, ROCE_ADDRESS_VERSION, entry->type == IBV_GID_TYPE_ROCE_V2 ? 2 : 0);
	return STATUS_OK;
}

/* Zeros say that the port is not bonded. */
int query_lag(struct command *command)
{
	(void)command;
	return STATUS_OK;
}
