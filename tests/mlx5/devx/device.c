/* What DevX says of the device and its port. */
#include "drafts.h"

static void query_capabilities(uint16_t page)
{
	begin(0x100, 0);
	set(0x30, 16, page << 1 | 1);
	assert_ok(mlx5dv_devx_general_cmd(rig.context, in, 16, out, sizeof(out)));
}

TEST(the_capabilities_name_what_works_and_nothing_else)
{
	query_capabilities(0);
	assert_int_equal(got(0x80 + 0x1c3, 5), 30);		    /* log_max_msg */
	assert_true(got(0x80 + 0x21a, 1) && got(0x80 + 0x21e, 1));  /* dct, atomic */
	assert_false(got(0x80 + 0x5bf, 1) || got(0x80 + 0x5f0, 1)); /* compression, tags */
	assert_false(got(0x80 + 0x1a6, 1) || got(0x80 + 0x227, 1)); /* steering, paging */
	query_capabilities(3);
	assert_int_equal(got(0x80 + 0xb0, 16), 4 | 8); /* atomic_size_qp */
	query_capabilities(0x20);
	assert_true(all_zero((uint8_t *)out, sizeof(out)));
}

TEST(a_roce_address_is_its_gid)
{
	begin(0x760, 0);

	int err = mlx5dv_devx_general_cmd(rig.context, in, 16, out, sizeof(out));

	if (rig.port.link_layer == IBV_LINK_LAYER_INFINIBAND) {
		expect_status(err, BAD_PARAMETER);
		return;
	}
	assert_ok(err);
	assert_memory_equal(out + 4, &rig.attr.ah_attr.grh.dgid, 16);
}

TEST(a_subscription_without_an_object_hears_of_the_port)
{
	for (int up = 0; up < 2; up++) {
		struct mlx5dv_devx_event_channel *channel = subscribe(NULL, 9);
		struct ibv_async_event event;

		assert_ok(urnic("fault port-%s", up ? "up" : "down"));
		expect_devx_event(channel, 9);
		assert_int_equal(got(0x18, 8), up ? 4 : 1);
		assert_int_equal(got(0x140, 4), 1);
		assert_ok(ibv_get_async_event(rig.context, &event));
		ibv_ack_async_event(&event);
	}
}
