/* Dumps of `ibv_devinfo -v`, as people save them. */
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "abi/devinfo.h"
#include "check.h"

#define HEAD \
	"hca_id:\tcard7\n\ttransport:\t\t\tInfiniBand (0)\n\tnode_guid:\t\t\t0200:00ff:fe00:0001\n\tvendor_id:\t\t\t0x1234\n"
#define LIMITS_OF(qp_wr)                                                                           \
	"\tmax_mr_size:\t\t\t0x80000000\n\tmax_qp:\t\t\t\t512\n\tmax_qp_wr:\t\t\t" qp_wr "\n"      \
	"\tdevice_cap_flags:\t\t0x00201800\n\t\t\t\t\tSYS_IMAGE_GUID\n\tmax_sge:\t\t\t5\n"         \
	"\tmax_sge_rd:\t\t\t1\n\tmax_cq:\t\t\t\t600\n\tmax_cqe:\t\t\t7000\n\tmax_mr:\t\t\t\t800\n" \
	"\tmax_pd:\t\t\t\t90\n\tmax_qp_rd_atom:\t\t\t3\n\tmax_qp_init_rd_atom:\t\t4\n"             \
	"\tatomic_cap:\t\t\tATOMIC_NONE (0)\n\tmax_mw:\t\t\t\t0\n\tmax_mcast_grp:\t\t\t0\n"        \
	"\tmax_mcast_qp_attach:\t\t0\n\tmax_ah:\t\t\t\t11\n\tmax_srq:\t\t\t0\n"
#define PORT_WITH(gids)                                                                \
	"\t\tport:\t1\n\t\t\tlink_layer:\t\tEthernet\n\t\t\tmax_msg_sz:\t\t0x800000\n" \
	"\t\t\tactive_width:\t\t1X (1)\n\t\t\tactive_speed:\t\t25.0 Gbps (32)\n" gids "\n"
#define GIDS                                                                    \
	"\t\t\tGID[  0]:\t\tfe80:0000:0000:0000:0000:00ff:fe00:0001, RoCE v1\n" \
	"\t\t\tGID[  1]:\t\tfe80::ff:fe00:1, RoCE v2\n"                         \
	"\t\t\tGID[  6]:\t\t0000:0000:0000:0000:0000:ffff:c633:6407, RoCE v1\n" \
	"\t\t\tGID[  7]:\t\t::ffff:198.51.100.7, RoCE v2\n"
#define DUMP HEAD LIMITS_OF("1000") PORT_WITH(GIDS)

static struct model model;
static char problem[400];

static bool read_bytes(const char *bytes, size_t size)
{
	char path[40], extract[DEVINFO_EXTRACT_SIZE];
	int fd = memfd_create("dump", 0);

	assert_int_equal(write(fd, bytes, size), size);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	snprintf(problem, sizeof(problem), "%s", devinfo_extract(path, extract) ?: "");
	close(fd);
	return !*problem && devinfo_parse(&model, extract, problem, sizeof(problem));
}

static void expect_the_card(const char *bytes, size_t size)
{
	if (!read_bytes(bytes, size))
		fail_msg("%s", problem);
	assert_string_equal(model.title, "the dump's card7");
	assert_int_equal(model_limit(&model, LIMIT_QP_WR), 1000);
	assert_int_equal(model_limit(&model, LIMIT_SGE), 5);
	assert_int_equal(model_limit(&model, LIMIT_READ_SGE), 1);
	assert_int_equal(model_limit(&model, LIMIT_CQ), 600);
	assert_int_equal(model_limit(&model, LIMIT_CQE), 7000);
	assert_int_equal(model_limit(&model, LIMIT_MR_SIZE), 0x80000000);
	assert_int_equal(model_limit(&model, LIMIT_SERVED_READS), 3);
	assert_int_equal(model_limit(&model, LIMIT_SENT_READS), 4);
	assert_int_equal(model_limit(&model, LIMIT_MESSAGE), 8 << 20);
	assert_int_equal(model_limit(&model, LIMIT_ATOMICS) | model_limit(&model, LIMIT_SRQ) |
				 model_limit(&model, LIMIT_ODP),
			 0);
	assert_true(model.width == 1 && model.speed == 32 && !model.infiniband);
	assert_memory_equal(
		model.gid_places,
		((uint8_t[]){ PLACE_LINK_LOCAL_V1, PLACE_LINK_LOCAL_V2, [6] = PLACE_IPV4_V1,
			      PLACE_IPV4_V2 }),
		8);
}

static void expect_the_card_in(const char *text)
{
	expect_the_card(text, strlen(text));
}

static void expect_it_with(char old, const char *new)
{
	char text[8000] = "", *end = text;

	for (const char *at = DUMP; *at; at++)
		end = stpcpy(end, *at == old ? new : (char[]){ *at, '\0' });
	expect_the_card_in(text);
}

TEST(white_space_and_line_ends_do_not_matter)
{
	expect_the_card_in(DUMP);
	expect_it_with('\n', "\r\n");
	expect_it_with('\n', "\r");
	expect_it_with('\n', "  \n\n");
	expect_it_with('\n', "\n> ");
	expect_it_with('\n', "\nnode01: ");
	expect_it_with('\t', "    ");
	expect_it_with('\t', "\xc2\xa0");
	expect_it_with('\t', "");
}

TEST(colours_and_escapes_do_not_matter)
{
	expect_it_with('\t', "\033[1;32m");
	expect_it_with('\n', "\\r\\n");
	expect_it_with('\t', "\\t");
	expect_it_with('\t', "&nbsp;");
	expect_it_with('_', "\\_");
	expect_the_card_in(HEAD "max_mr_size : 0x80000000\n" LIMITS_OF("1000") PORT_WITH(GIDS));
}

TEST(a_label_on_each_line_does_not_end_a_list)
{
	static const char *const labels[] = { "", "node_1: ", "[1,0]<stdout>:",
					      "2025-01-02T10:11:12.1Z " };
	const char *dump =
		HEAD LIMITS_OF("1000") "\trc_odp_caps:\n\t\tSUPPORT_SEND\n\t\tSUPPORT_READ\n"
				       "\tuc_odp_caps:\n\t\tSUPPORT_WRITE\n" PORT_WITH(GIDS);

	for (size_t i = 0; i < ARRAY_SIZE(labels); i++) {
		char text[8000], *end = stpcpy(text, labels[i]);

		for (const char *at = dump; *at; at++)
			end = stpcpy(stpcpy(end, (char[]){ *at, '\0' }),
				     *at == '\n' ? labels[i] : "");
		expect_the_card_in(text);
		assert_int_equal(model.limits[LIMIT_RC_ODP],
				 IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_READ);
	}
}

TEST(text_after_it_adds_no_feature)
{
	expect_the_card_in(DUMP "My other card has max_num_tags: 64, and hca_core_clock: none");
	assert_int_equal(model_limit(&model, LIMIT_TAGS), 0);
}

TEST(utf_16_is_read)
{
	char wide[2 * sizeof(DUMP)] = "\xff\xfe";

	for (size_t i = 0; i < strlen(DUMP); i++)
		wide[2 + 2 * i] = DUMP[i];
	expect_the_card(wide, sizeof(wide));
}

TEST(text_around_it_and_later_devices_are_ignored)
{
	expect_the_card_in("\xef\xbb\xbfMy card:\n```\nuser@host:~$ ibv_devinfo -v\n" DUMP
			   "user@host:~$ \n```\nThanks");
	expect_the_card_in("I set max_sge: 16 and max_qp_wr: 9, and max_qp: 3 fails\n" DUMP
			   "and max_srq_wr: 1");
	expect_the_card_in(DUMP
			   "GID[7] is the one that I use, and this is what happens then: nothing");
	expect_the_card_in(HEAD "$ ibv_devinfo -v\n" DUMP);
	expect_the_card_in(DUMP "hca_id:\tcard8\n" LIMITS_OF("5") PORT_WITH(""));
}

TEST(an_old_version_prints_no_gid_types)
{
	expect_the_card_in(HEAD LIMITS_OF("1000") PORT_WITH(
		"GID[  0]: fe80:0000:0000:0000:0000:00ff:fe00:0001\nGID[  1]: fe80:0000:0000:0000:0000:00ff:fe00:0001\n"
		"GID[  6]: 0000:0000:0000:0000:0000:ffff:c633:6407\nGID[  7]: 0000:0000:0000:0000:0000:ffff:c633:6407"));
}

TEST(flush_and_atomic_write_follow_the_extended_flags)
{
	static const struct {
		const char *line;
		bool flush, atomic_write;
	} cases[] = {
		{ "", false, false },
		{ "device_cap_flags_ex: 0x30000055ED721C36", false, false },
		{ "device_cap_flags_ex: 0xC000201800", true, false },
		{ "device_cap_flags_ex: 0x10000201800", false, true },
	};
	char text[2000];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		snprintf(text, sizeof(text), HEAD LIMITS_OF("1000") "%s\n" PORT_WITH(GIDS),
			 cases[i].line);
		expect_the_card_in(text);
		assert_int_equal(model_limit(&model, LIMIT_FLUSH), cases[i].flush);
		assert_int_equal(model_limit(&model, LIMIT_ATOMIC_WRITE), cases[i].atomic_write);
	}
}

static void expect_refusal(const char *text, const char *words)
{
	assert_false(read_bytes(text, strlen(text)));
	if (!strstr(problem, words))
		fail_msg("'%s' lacks '%s'", problem, words);
}

/* As `fold` does, with this label on each line before. */
static const char *wrapped(const char *label, size_t width)
{
	static char text[16000];
	char labelled[8000], *end = stpcpy(labelled, label);
	size_t column = 0;

	for (const char *at = DUMP; *at; at++)
		end = stpcpy(stpcpy(end, (char[]){ *at, '\0' }), *at == '\n' ? label : "");
	end = text;
	for (const char *at = labelled; *at; *end++ = *at++) {
		column = *at == '\n' ? 0 : *at == '\t' ? column / 8 * 8 + 8 : column + 1;
		if (column > width) {
			*end++ = '\n';
			column = *at == '\t' ? 8 : 1;
		}
	}
	*end = '\0';
	return text;
}

TEST(wrapped_lines_are_joined_or_named)
{
	for (size_t width = 20; width < 110; width++)
		expect_the_card_in(wrapped("", width));
	for (size_t width = 40; width < 110; width++) {
		expect_the_card_in(wrapped("> ", width));
		if (read_bytes(wrapped("node01: ", width), strlen(wrapped("node01: ", width))))
			expect_the_card_in(wrapped("node01: ", width));
		else
			assert_non_null(strstr(problem, "wrapped"));
	}
	expect_refusal(HEAD LIMITS_OF("1000") PORT_WITH(
			       "GID[  0]: fe80:0000:00\n00:0000:0000:00ff:fe00:0001\n" GIDS),
		       "wrapped");
}

TEST(a_dump_without_spaces_keeps_its_features)
{
	expect_it_with(' ', "");
	expect_the_card_in(
		HEAD LIMITS_OF("1000") "completiontimestamp_mask:0xffff\n"
				       "Maximumavailabledevicememory:4096Bytes\n" PORT_WITH(GIDS));
	assert_int_equal(model.limits[LIMIT_TIMESTAMPS], 0xffff);
	assert_int_equal(model.limits[LIMIT_DEVICE_MEMORY], 4096);
}

TEST(what_is_no_whole_dump_is_named)
{
	char *huge = calloc(1, DEVINFO_MAX_BYTES + 2);

	expect_refusal("", "not the output of");
	expect_refusal("Dear support,\n", "not the output of");
	expect_refusal("No IB devices found\n", "could not open a device");
	expect_refusal(HEAD "port: 1\nstate: PORT_ACTIVE (4)\n", "lacks the limits");
	expect_refusal(HEAD, "ends before the limits");
	expect_refusal("max_cqe: 7\n" PORT_WITH(GIDS), "lacks its beginning");
	expect_refusal(HEAD LIMITS_OF("1000"), "ends before its port");
	expect_refusal(HEAD LIMITS_OF("1000") "port: 1\nmax_msg_sz: 0x80", "ends within its port");
	expect_refusal(HEAD LIMITS_OF("1000") "hca_core_clock: 156,250\n" PORT_WITH(GIDS),
		       "hca_core_clock is '156,250'");
	expect_refusal(HEAD "max_mr_size: 0x1000\nmax_qp: 5\n", "lacks the line max_qp_wr");
	expect_refusal(HEAD LIMITS_OF("32,768"), "max_qp_wr is '32,768'");
	expect_refusal(HEAD LIMITS_OF("-1"), "max_qp_wr is '-1'");
	memset(huge, ' ', DEVINFO_MAX_BYTES);
	expect_the_card_in(memcpy(huge, DUMP, sizeof(DUMP) - 1));
	huge[DEVINFO_MAX_BYTES] = ' ';
	expect_refusal(huge, "larger than 1 MiB");
	free(huge);
}

TEST(a_dump_that_is_cut_anywhere_before_its_gids_is_refused)
{
	size_t whole = (size_t)(strstr(DUMP, "(32)") - DUMP) + strlen("(32)");

	for (size_t size = 0; size < whole; size++)
		assert_false(read_bytes(DUMP, size));
	assert_true(read_bytes(DUMP, whole));
}

#define REST LIMITS_OF("1000") PORT_WITH(GIDS)

TEST(another_transport_is_refused)
{
	expect_refusal("hca_id: qedr0\ntransport: iWARP (1)\n" REST, "speaks iWARP");
	expect_refusal("transport: iWARP (1)\nvendor_id: 0x1077\n" REST, "speaks iWARP");
	expect_refusal(REST "pkey_tbl_len: 0\ngid_tbl_len: 1\n", "speaks iWARP");
	expect_refusal("hca_id: usnic_0\ntransport: usNIC UDP (3)\n" REST, "speaks usNIC");
	expect_refusal("hca_id: efa_0\ntransport: unspecified (4)\n" REST, "of its own");
}

static enum driver driver_of(const char *name, const char *vendor, const char *part)
{
	char text[2000];

	snprintf(text, sizeof(text), "hca_id: %s\nvendor_id: %s\nvendor_part_id: %s\n" REST, name,
		 vendor, part);
	assert_true(read_bytes(text, strlen(text)));
	return model.driver;
}

TEST(the_driver_follows_from_the_name_or_the_vendor)
{
	assert_int_equal(driver_of("ibp6s0", "0x02c9", "4123"), DRIVER_MLX5);
	assert_int_equal(driver_of("mlx5_0", "0x119f", "4123"), DRIVER_MLX5);
	assert_int_equal(driver_of("rxe0", "0x0000", "0"), DRIVER_RXE);
	assert_int_equal(driver_of("rocep1s0", "0x1077", "32880"), DRIVER_QEDR);
	assert_int_equal(driver_of("qib0", "0x1077", "29474"), DRIVER_OTHER);
	assert_int_equal(driver_of("mlx4_0", "0x02c9", "4099"), DRIVER_OTHER);
	assert_string_equal(model_source(&model, LIMIT_INLINE), "urnic");
}

TEST(the_spelling_of_mlnx_ofed_4_is_read)
{
	expect_the_card_in(HEAD LIMITS_OF("1000") "hca_core_clock: 156250kHZ\n" PORT_WITH(GIDS));
	assert_int_equal(model.clock_khz, 156250);

	const char *text = "hca_id: mlx5_0\ndevice_cap_exp_flags: 0x520DF8F000000000\n" LIMITS_OF(
		"1000") "hca_core_clock: 78125\ngeneral_odp_caps:\nODP_SUPPORT\nmax_size: 0xFFFF\n"
			"rc_odp_caps:\nSUPPORT_SEND\nSUPPORT_SRQ_RECV\ndc_odp_caps:\nSUPPORT_READ\n"
			"qp_rate_limit_max: 0kbps\nsw_parsing_caps:\nsupported_qp:\nSUPPORT_RC\n"
			"Device ports:\n" PORT_WITH(GIDS);

	assert_true(read_bytes(text, strlen(text)));
	assert_int_equal(model.clock_khz, 78125);
	assert_int_equal(model_limit(&model, LIMIT_RC_ODP),
			 IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV);
	assert_true(model_limit(&model, LIMIT_TIMESTAMPS) && model_limit(&model, LIMIT_CQ_PERIOD));
	assert_false(model_limit(&model, LIMIT_RATE_LIMITS));
}
