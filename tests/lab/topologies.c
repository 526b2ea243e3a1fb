/* Dumps of ibnetdiscover, as people save and paste them. site.topology is made up. */
#include <stdio.h>
#include <string.h>

#include "base/identity.h"
#include "check.h"
#include "fabric/dump.h"

#define TEXT_SIZE (1 << 20)

static struct dump dump;
static struct fabric fabric, clean;
static char text[TEXT_SIZE], scratch[TEXT_SIZE];

static bool parse_bytes(const char *bytes, size_t size)
{
	memset(&dump, 0, sizeof(dump));
	memset(&fabric, 0, offsetof(struct fabric, ports));
	return dump_parse(&dump, &fabric, bytes, size);
}

static void parse(void)
{
	if (!parse_bytes(text, strlen(text)))
		fail_msg("line %u: %s\n%s", dump.problem_line, dump.problem, text);
}

static void load_site(void)
{
	FILE *file = fopen("site.topology", "re");

	assert_non_null(file);
	text[fread(text, 1, TEXT_SIZE - 1, file)] = '\0';
	fclose(file);
}

static void replace(const char *old, const char *new)
{
	const char *at = text;
	char *to = scratch;

	assert_non_null(strstr(text, old));
	for (const char *next; (next = strstr(at, old)); at = next + strlen(old))
		to += sprintf(to, "%.*s%s", (int)(next - at), at, new);
	sprintf(to, "%s", at);
	memcpy(text, scratch, strlen(scratch) + 1);
}

static void assert_cable(uint32_t node, uint32_t number, const char *peer, uint32_t peer_number,
			 uint32_t lanes, uint16_t speed)
{
	const struct fabric_port *port = fabric_port(&fabric, node, number);
	const struct fabric_port *far = &fabric.ports[port->peer];

	assert_string_equal(fabric.nodes[far->node].label, peer);
	assert_int_equal(far->number, peer_number);
	assert_ptr_equal(&fabric.ports[far->peer], port);
	assert_true(port_lanes(port->width) == lanes && far->width == port->width);
	assert_true(port->speed == speed && far->speed == speed);
}

TEST(a_dump_keeps_its_ids_ports_and_rates)
{
	const struct fabric_node *nodes = fabric.nodes, *managed = &nodes[FIRST_SWITCH + 1];

	load_site();
	parse();
	assert_true(fabric.hosts == 4 && fabric.switches == 2);
	assert_cable(1, 1, "switch1", 3, 4, 16);
	assert_cable(2, 1, "rack-b", 2, 4, 4);
	assert_cable(3, 1, "switch1", 7, 1, PORT_SPEED_SDR);
	assert_cable(4, 1, "rack-b", 1, 2, PORT_SPEED_HDR);
	assert_cable(FIRST_SWITCH, 35, "rack-b", 39, 4, PORT_SPEED_HDR);
	assert_cable(FIRST_SWITCH, 36, "rack-b", 40, 4, PORT_SPEED_EDR);
	assert_true(nodes[1].guid == 0x255520000a00010 && nodes[1].port_guid == 0x255520000a00011);
	assert_true(nodes[2].guid == 0x255520000a00012 && nodes[2].port_guid == nodes[2].guid);
	assert_true(nodes[2].system_guid == 0x255520000a00013 && nodes[2].part == 0x1003);
	assert_string_equal(nodes[4].name, "gpu10 mlx5_0");
	assert_string_equal(managed->name, "MF0;rack-b:X8700/U1");
	assert_true(managed->guid == 0x255520000b00002 &&
		    managed->system_guid == 0x255520000b00000);
	assert_true(managed->port_count == 40 && managed->part == 0xd2f0);
}

static void assert_as_clean(void)
{
	assert_memory_equal(&fabric, &clean, offsetof(struct fabric, ports));
	for (uint32_t i = 0; i < clean.ports_used; i++)
		assert_true(fabric.ports[i].peer == clean.ports[i].peer &&
			    fabric.ports[i].width == clean.ports[i].width &&
			    fabric.ports[i].speed == clean.ports[i].speed);
}

TEST(what_people_do_to_a_dump_changes_nothing)
{
	static const char *const changes[][2] = {
		{ "\n", "\r\n" },
		{ "\n", "\r" },
		{ "\n", " \n\n" },
		{ "\n", "\n> > " },
		{ "\n", "\nlogin1: " },
		{ "\n", "\n<br>\n" },
		{ "\t", "    " },
		{ "\t", "\xc2\xa0" },
		{ "\"", "&quot;" },
		{ "\"", "\xe2\x80\x9d" },
		{ "Switch\t", "\033[1;31mSWITCH\033[0m\t" },
		{ "DR\n", "DR s=4 w=2 v=4\n" },
		{ "[35]", "[35][ext 11]" },
		{ "b00001)\n", "b00001)\t# ISR9288 Line 1 Chip 2\n" },
		{ "\n\nvendid", "\n\nChassis 1 (guid 0x8f1)\n\n# Spine Nodes\nvendid" },
		{ "#\n# Top", "\xef\xbb\xbf[root@login1 ~]# ibnetdiscover\n[1] 4711\n# Top" },
		{ "#\n# Top",
		  "Switch 2 is slow, and\nSwitch 3 \"rack-b\" too.\n# Switch 8 \"old\"\n#" },
		{ "lid 3 4xQDR\n", "lid 3 4xQDR\n$ \n[1] \"IB specification\", 1x1\n-- \nAda" },
		/* A mail breaks long lines. */
		{ "Generic Switch", "Generic\nSwitch" },
		{ " lid 3 ", " lid 3\n" },
		{ "\t\t# ", "\n# " },
	};

	load_site();
	parse();
	memcpy(&clean, &fabric, offsetof(struct fabric, equal_exits));
	for (size_t i = 0; i < COUNT(changes); i++) {
		load_site();
		replace(changes[i][0], changes[i][1]);
		parse();
		assert_as_clean();
	}

	/* As PowerShell saves it. */
	load_site();
	memcpy(scratch, (uint8_t[]){ 0xff, 0xfe }, 2);
	for (size_t i = 0; text[i]; i++)
		memcpy(scratch + 2 + 2 * i, (char[]){ text[i], 0 }, 2);
	assert_true(parse_bytes(scratch, 2 + 2 * strlen(text)));
	assert_as_clean();
}

static void assert_refused(uint32_t line, const char *words)
{
	assert_false(parse_bytes(text, strlen(text)));
	if (dump.problem_line != line || !strstr(dump.problem, words))
		fail_msg("wanted line %u: %s; got line %u: %s", line, words, dump.problem_line,
			 dump.problem);
}

TEST(a_bad_dump_is_refused_with_its_line)
{
	static const struct {
		const char *old, *new;
		uint32_t line;
		const char *words;
	} cases[] = {
		{ "devid=0xd2f0", "devid=0xd2g0", 7, "hexadecimal" },
		{ "Switch\t40", "Switch\t400", 10, "254 ports" },
		{ "Switch\t40", "Switch\t39", 14, "no port 40" },
		{ "Switch\t40", "Swotch\t40", 11, "no Switch or Ca line" },
		{ "[40]\t\"", "[39]\t\"", 14, "line 13 has given port 39" },
		{ "[40]\t\"", "# [40]\t\"", 24, "has no cable at its port 40" },
		{ "b00001\"[35]", "b00001\"[36]", 13, "line 24 says" },
		{ "b00001\"[35]", "b00001\"35]", 13, "a port's line reads" },
		{ "b00001\"[35]", "b00007\"[35]", 13, "cut short" },
		{ "b00001\"[35]", "b00002\"[39]", 13, "its own port" },
		{ "lid 7 2xHDR", "lid 7 3xHDR", 11, "4xEDR" },
		{ "lid 7 2xHDR", "lid 7 2xZDR", 11, "4xEDR" },
		{ "Ca\t1", "Rt\t1", 30, "no routers" },
		{ "caguid=0x255520000a00030", "caguid=0x255520000a00031", 30, "GUID above" },
		{ "2 \"H-0255520000a00020\"", "2 \"H-0255520000a00030\"", 37,
		  "line 30 has described" },
		{ "(255520000a00021)", "(255520000a00011)", 45, "line 38 has the GUID" },
		{ "mlx5_0\"\n", "mlx5_0\n", 30, "closing quote" },
		{ "4xQDR\n[39]", "4xQDR\n#\n\n[0]", 15, "no port 0" },
		{ "lid 3 4xQDR\n", "lid 3 4xQDR\nSwitch 8 \"spare\"\n", 47, "no way through" },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		load_site();
		replace(cases[i].old, cases[i].new);
		assert_refused(cases[i].line, cases[i].words);
	}
	sprintf(text, "Ca\t : 0x0255520000a00030 ports 1 devid 0x101b vendid 0x2c9 \"gpu10\"\n");
	assert_refused(0, "a plain `ibnetdiscover`");
	sprintf(text, "Switch 8 \"alone\"\n");
	assert_refused(0, "no host");
}

TEST(a_dump_past_a_limit_is_refused_at_the_first_node_too_many)
{
	char *to = text;

	for (int i = 0; i < 10000; i++)
		to += sprintf(to, "Ca 1 \"h%d\"\n[1] \"s\"[1]\n", i);
	assert_refused(2 * MAX_FABRIC_HOSTS + 1, "at most 250 hosts");
	to = text;
	for (int i = 0; i < 10000; i++)
		to += sprintf(to, "Switch 1 \"s%d\"\n", i);
	assert_refused(MAX_SWITCHES + 1, "at most 128 switches");
	to = text + sprintf(text, "Ca 2 \"h\"\n[1] \"h\"[2]\n[2] \"h\"[1]\n");
	for (int i = 0; i < 40; i++)
		to += sprintf(to, "Switch 254 \"s%d\"\n", i);
	assert_refused(3 + 33, "at most 8192 ports");
}

TEST(old_dumps_and_those_of_ibsim_get_what_they_lack)
{
	sprintf(text,
		"Switch 8 \"Switch1\"\n[1] \"Hca\"[1] w=12\n"
		"[2] \"H-0255520000a00010\"[1] # \"z\" lid 2\n"
		"[3] \"H-0255520000a00010\"[2] # \"z\" lid 3 4x???\n"
		"Hca 2 \"Hca\"\n[1] \"Switch1\"[1]\n"
		"Ca 2 \"H-0255520000a00010\" # \"z\"\n[2] \"Switch1\"[3]\n[1] \"Switch1\"[2]\n");
	parse();
	assert_cable(1, 1, "Switch1", 1, 12, PORT_SPEED_EDR);
	assert_cable(2, 1, "Switch1", 2, 4, PORT_SPEED_EDR);
	assert_cable(3, 1, "Switch1", 3, 4, PORT_SPEED_EDR);
	assert_true(fabric.nodes[1].port_guid && fabric.nodes[1].vendor == VENDOR_ID);
	assert_int_equal(fabric.nodes[3].port_guid, 0x255520000a00012);
}

TEST(a_labs_own_hosts_keep_their_numbers)
{
	char *to = text + sprintf(text, "Switch 12 \"leaf1\"\n");

	for (int host = 12; host; host--)
		to += sprintf(to, "[%d] \"h%d\"[1]\n", host, host);
	for (int host = 12; host; host--)
		to += sprintf(to, "Ca 1 \"h%d\" # \"node%d urnic0\"\n[1] \"leaf1\"[%d]\n", host,
			      host, host);
	parse();
	for (uint32_t host = 1; host <= 12; host++) {
		assert_cable(host, 1, "leaf1", host, 4, PORT_SPEED_EDR);
		assert_string_equal(fabric.nodes[host].name, "");
	}
}
