/* Finding the device, its queries, its files, and what it does not offer. */
#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "rig.h"

TEST(the_device_is_what_programs_look_for)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_port_attr port;
	__be16 pkey;

	assert_true(list[0] == rig.context->device && !list[1] && !((void **)(list[0] + 1))[0]);
	assert_int_equal(ibv_get_device_guid(list[0]), rig.device.node_guid);
	ibv_free_device_list(list);
	assert_true(rig.device.vendor_id && rig.device.vendor_id != 0xffffff &&
		    rig.device.atomic_cap == IBV_ATOMIC_HCA);
	assert_ok(ibv_query_port(rig.context, 1, &port));
	assert_true(port.state == IBV_PORT_ACTIVE && port.link_layer == IBV_LINK_LAYER_ETHERNET);
	assert_int_equal(ibv_query_port(rig.context, 2, &port), EINVAL);
	assert_true(!ibv_query_pkey(rig.context, 1, 0, &pkey) && pkey == 0xffff &&
		    !ibv_get_pkey_index(rig.context, 1, pkey));
	assert_fails(ibv_query_pkey(rig.context, 1, 1, &pkey), EINVAL);
}

TEST(the_old_port_query_writes_only_the_old_struct)
{
	uint8_t bytes[64] __attribute__((aligned(8)));

	memset(bytes, 0xee, sizeof(bytes));
	assert_ok((ibv_query_port)(rig.context, 1, (void *)bytes));
	assert_true(bytes[0] == IBV_PORT_ACTIVE && bytes[48] == 0xee);
}

TEST(every_listed_gid_works_and_the_rest_read_as_zero)
{
	struct ibv_gid_entry entries[64];
	ssize_t count = ibv_query_gid_table(rig.context, entries, COUNT(entries), 0);
	struct ibv_port_attr port;
	union ibv_gid gid;

	assert_true(count >= 1 && entries[0].gid_index == 0);
	open_pair();
	for (ssize_t i = 0; i < count; i++) {
		assert_true(entries[i].gid_type == IBV_GID_TYPE_ROCE_V2 && entries[i].ndev_ifindex);
		rig.attr.ah_attr.grh.sgid_index = (uint8_t)entries[i].gid_index;
		rig.attr.ah_attr.grh.dgid = entries[i].gid;
		reconnect();
		post_op(IBV_WR_RDMA_WRITE, 0, 9000);
		done(a.cq);
	}
	assert_ok(ibv_query_port(rig.context, 1, &port));
	assert_fails(ibv_query_gid(rig.context, 1, port.gid_tbl_len, &gid), EINVAL);
	if (count < port.gid_tbl_len) {
		assert_true(!ibv_query_gid(rig.context, 1, (int)count, &gid) &&
			    all_zero(gid.raw, 16));
		assert_int_equal(ibv_query_gid_ex(rig.context, 1, (uint32_t)count, entries, 0),
				 ENODATA);
	}
}

TEST(dlopen_and_dlvsym_find_the_device)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	struct ibv_device **(*get_list)(int *) =
		dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1");
	struct ibv_device **list = get_list(NULL);

	assert_ptr_equal(list[0], rig.context->device);
	assert_non_null(dlvsym(library, "ibv_event_type_str", "IBVERBS_1.1"));
	ibv_free_device_list(list);
}

TEST(the_port_speed_agrees_with_its_width_and_rate)
{
	/* Newer than the headers. */
	int (*query)(struct ibv_context *, uint32_t, uint64_t *) =
		dlsym(RTLD_DEFAULT, "ibv_query_port_speed");
	struct ibv_port_attr port;
	uint64_t speed = 0;

	assert_non_null(query);
	assert_ok(ibv_query_port(rig.context, 1, &port) | query(rig.context, 1, &speed));
	/* Four lanes of 25 Gb/s, in units of 100 Mb/s. */
	assert_true(port.active_width == 2 && port.active_speed == 32);
	assert_int_equal(speed, 1000);
	assert_int_equal(query(rig.context, 2, &speed), EINVAL);
}

/* Only this program's RUNPATH leads to the plugin. Sanitizers hook dlopen() and lose that
 * themselves. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST(dlopen_keeps_the_callers_runpath)
{
	assert_non_null(dlopen("libplugin.so", RTLD_NOW));
}
#endif

TEST(the_files_answer_each_kind_of_call)
{
	struct dirent **names;
	struct stat status;
	glob_t found;

	assert_true(!stat("/dev/infiniband/uverbs0", &status) && S_ISCHR(status.st_mode) &&
		    !access("/dev/infiniband/uverbs0", R_OK | W_OK));
	assert_ok(glob("/sys/class/infiniband/*/ports/1/gid_attrs/types/0", 0, NULL, &found));
	assert_string_equal(found.gl_pathv[0],
			    "/sys/class/infiniband/urnic0/ports/1/gid_attrs/types/0");
	globfree(&found);

	char *parent = realpath("/sys/class/infiniband/urnic0/../..", NULL);
	assert_true(parent && !strncmp(parent, "/sys/devices/", 13) && !access(parent, R_OK));
	free(parent);

	int count = scandir("/sys/class/infiniband/urnic0/device/net", &names, NULL, alphasort);
	assert_int_equal(count, 3);
	while (count)
		free(names[--count]);
	free(names);
}

TEST(the_counters_show_traffic_and_the_link_that_it_took)
{
	unsigned long packets = read_counter("counters/port_xmit_packets"),
		      writes = read_counter("hw_counters/rx_write_requests");

	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 256 * 1024);
	done(a.cq);
	assert_true(read_counter("hw_counters/rx_write_requests") > writes);
	packets = read_counter("counters/port_xmit_packets") - packets;
	assert_true(packets >= (on_udp() ? 256 : 8));
}

TEST(the_port_counts_wrong_qkeys)
{
	struct ibv_port_attr before, after;

	rig.init.qp_type = IBV_QPT_UD;
	open_pair();
	assert_ok(ibv_query_port(rig.context, 1, &before) | post_recv(b.qp, 1, span(&b, 0, GRH)));
	for (uint32_t qkey = QKEY - 1; qkey <= QKEY; qkey++)
		assert_ok(post(a.qp,
			       (struct ibv_send_wr){ .opcode = IBV_WR_SEND,
						     .wr.ud = { make_ah(), b.qp->qp_num, qkey } }));
	done(b.cq);
	assert_true(!ibv_query_port(rig.context, 1, &after) &&
		    after.qkey_viol_cntr > before.qkey_viol_cntr);
}

TEST(a_modification_may_name_the_state_that_it_expects)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQD };

	open_pair();
	assert_int_equal(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_CUR_STATE), EINVAL);
	attr.cur_qp_state = IBV_QPS_RTS;
	assert_ok(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_CUR_STATE));
}

TEST(registration_needs_no_locked_memory)
{
	assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	assert_non_null(ibv_reg_mr(rig.pd, a.buffer, BUFFER_SIZE, ALL_RIGHTS));
}

TEST(what_is_not_built_says_so)
{
	create_qp(&a);
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, 8, 0, -1, 0), EOPNOTSUPP);
	assert_fails(ibv_create_flow(a.qp, &(struct ibv_flow_attr){ 0 }), EOPNOTSUPP);
	assert_null(ibv_qp_to_qp_ex(a.qp));
	rig.init.send_cq = rig.init.recv_cq = a.cq;
	rig.init.qp_type = IBV_QPT_RAW_PACKET;
	assert_fails(ibv_create_qp_ex(rig.context, &rig.init), EOPNOTSUPP);
}
