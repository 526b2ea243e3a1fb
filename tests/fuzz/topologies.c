/* The file of --topology. */
#include "fabric/dump.h"
#include "fabric/ecmp.h"
#include "fuzz.h"

/* Half of the inputs are spliced into this, so that some of them make a whole fabric. */
static const char sound[] =
	"vendid=0x1\nswitchguid=0x5(5)\nSwitch 8 \"S-0000000000000005\" # \"MF0;a:b\" lid 1\n"
	"[1] \"h\"[1](7) # \"h\" lid 2 4xEDR\n[3] \"b\"[3]\nSwitch 4 \"b\"\n[1] \"h\"[2]\n"
	"[3] \"S-0000000000000005\"[3]\nCa 2 \"h\"\n[1](7) \"S-0000000000000005\"[1]\n[2] \"b\"[1]\n";

static struct dump dump;
static struct fabric fabric;

static void check_fabric(void)
{
	struct fabric_path path;

	for (uint32_t i = 1; i < fabric.ports_used; i++)
		require(!fabric.ports[i].peer || fabric.ports[fabric.ports[i].peer].peer == i);
	for_each_node(node, &fabric)
		require(fabric.nodes[node].guid && *fabric.nodes[node].label);
	fabric_power_on(&fabric, false);
	ecmp_find_routes(&fabric);
	for (uint32_t host = 1; host <= fabric.hosts; host++) {
		ecmp_forward(&fabric, 1, host, host, &path);
		require(!path.end || path.count == MAX_HOPS);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t around = size % 2 ? strlen(sound) : 0, before = around ? MIN(*data, around) : 0;
	size_t skipped = !!around, length = around + size - skipped;
	char *text = malloc(length ? length : 1);

	memcpy(text, sound, before);
	memcpy(text + before, data + skipped, size - skipped);
	memcpy(text + before + size - skipped, sound + before, around - before);
	/* The rest of the two is written before it is read. */
	memset(&dump, 0, (size_t)((char *)(dump.nodes + dump.node_count + 1) - (char *)&dump));
	memset(&fabric, 0, offsetof(struct fabric, nodes));
	if (dump_parse(&dump, &fabric, text, length))
		check_fabric();
	else
		require(*dump.problem);
	free(text);
	return 0;
}
