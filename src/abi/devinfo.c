/* A dump is searched as one line, so whatever has become of its line ends and indents does no harm.
 */
#include "abi/devinfo.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

#include "base/identity.h"
#include "base/sys.h"

#define SAVE_WHOLE "save the whole output of `ibv_devinfo -v`"
#define GID_LINE_SIZE sizeof("gid[ 0]: 0000:0000:0000:0000:0000:0000:0000:0000")

static const struct field {
	const char *key;
	enum limit limit;
	bool needed;	       /* every version prints it, ahead of the ports */
	bool is_feature;       /* a card that lacks it has no such line */
	const char *glued_key; /* its whole label, in a dump that has lost its spaces */
} fields[] = {
	{ "max_mr_size:", LIMIT_MR_SIZE, true },
	{ "max_qp:", LIMIT_QP, true },
	{ "max_qp_wr:", LIMIT_QP_WR, true },
	{ "device_cap_flags:", LIMIT_FLAGS, true },
	{ "max_sge:", LIMIT_SGE, true },
	{ "max_sge_rd:", LIMIT_READ_SGE, true },
	{ "max_cq:", LIMIT_CQ, true },
	{ "max_cqe:", LIMIT_CQE, true },
	{ "max_mr:", LIMIT_MR, true },
	{ "max_pd:", LIMIT_PD, true },
	{ "max_qp_rd_atom:", LIMIT_SERVED_READS, true },
	{ "max_qp_init_rd_atom:", LIMIT_SENT_READS, true },
	{ "atomic_cap:", LIMIT_ATOMICS, true },
	{ "max_mw:", LIMIT_MW, true },
	{ "max_mcast_grp:", LIMIT_GROUPS, true },
	{ "max_mcast_qp_attach:", LIMIT_GROUP_QPS, true },
	{ "max_ah:", LIMIT_AH, true },
	{ "max_srq:", LIMIT_SRQ, true },
	{ "max_srq_wr:", LIMIT_SRQ_WR },
	{ "max_srq_sge:", LIMIT_SRQ_SGE },
	{ "timestamp_mask:", LIMIT_TIMESTAMPS, .is_feature = true,
	  .glued_key = "completiontimestamp_mask:" },
	{ "device memory:", LIMIT_DEVICE_MEMORY, .is_feature = true,
	  .glued_key = "maximumavailabledevicememory:" },
	{ "max_cq_period:", LIMIT_CQ_PERIOD, .is_feature = true },
	{ "max_rwq_indirection_table_size:", LIMIT_RSS_TABLE, .is_feature = true },
	{ "max_num_tags:", LIMIT_TAGS, .is_feature = true },
	{ "num_comp_vectors:", LIMIT_VECTORS },
	{ "max_msg_sz:", LIMIT_MESSAGE },
};

static bool is_word(char c)
{
	return isalnum((unsigned char)c) || c == '_';
}

/* Where a whole word, or several, begin in the text before `end`. */
static const char *find(const char *text, const char *end, const char *words)
{
	size_t length = strlen(words);

	for (const char *at = text; (at = memmem(at, (size_t)(end - at), words, length)); at++)
		if ((at == text || !is_word(at[-1])) &&
		    (!is_word(words[length - 1]) || !is_word(at[length])))
			return at;
	return NULL;
}

/* What follows a key, or NULL. */
static const char *value_of(const char *text, const char *key)
{
	const char *at = find(text, text + strlen(text), key);

	return at ? at + strlen(key) + (at[strlen(key)] == ' ') : NULL;
}

/* The same for a key that stands ahead of the ports, so that text after the dump cannot add it. */
static const char *device_value_of(const char *text, const char *key)
{
	const char *value = value_of(text, key), *port = value_of(text, "max_msg_sz:");

	return value && port && value > port ? NULL : value;
}

static const char *field_value(const char *text, const struct field *field)
{
	const char *value = device_value_of(text, field->key);

	return value || !field->glued_key ? value : device_value_of(text, field->glued_key);
}

static size_t columns_of(const char *line)
{
	size_t columns = 0;

	for (; *line && *line != '\n' && *line != '\r'; line++)
		columns = *line == '\t' ? align_up(columns + 1, 8) : columns + 1;
	return columns;
}

/* Whether it begins as the lines of a dump do: with an indent, or like the label of the first. */
static bool begins_line(const char *text, const char *label)
{
	return isblank((unsigned char)*text) || (label && !strncmp(text, label, 2));
}

/* Joins the lines that a terminal has wrapped. They are the widest, and their rest begins anyhow.
 */
static void unwrap(char *text)
{
	const char *start = strcasestr(text, DEVINFO_START) ?: text, *first = start;
	size_t widest = 0;
	char *to = text;

	while (first > text && first[-1] != '\n')
		first--;

	const char *label = first < start ? strndupa(first, 2) : NULL;

	for (const char *at = text; (at = strchr(at, '\n'));)
		if (begins_line(++at, label))
			widest = MAX(widest, columns_of(at));
	for (const char *line = text, *next; *line; line = next) {
		size_t length = strcspn(line, "\r\n");

		next = line + length + (line[length] == '\r');
		next += *next == '\n';
		if (!widest || columns_of(line) != widest || !isgraph((unsigned char)*next) ||
		    begins_line(next, label) ||
		    !strncasecmp(next, DEVINFO_START, strlen(DEVINFO_START)))
			length = (size_t)(next - line);
		to = (char *)memmove(to, line, length) + length;
	}
	*to = '\0';
}

/* The length of the colour code, or of JSON's or HTML's white space, that the text begins with. */
static size_t markup_length(const char *text)
{
	if (!strncmp(text, "\033[", 2)) {
		size_t length = 2 + strspn(text + 2, "0123456789;?");

		return length + (isalpha((unsigned char)text[length]) != 0);
	}
	if (text[0] == '\\' && text[1] && strchr("nrt", text[1]))
		return 2;
	return strncmp(text, "&nbsp;", 6) ? 0 : 6;
}

/*
 * Leaves lines of lower-case words. Zeros are dropped, which also makes text of UTF-16. Markup, and
 * any odd byte, counts as a space.
 */
static void clean(char *text, size_t size)
{
	char *to = text;

	for (const char *from = text; from < text + size; from++)
		if (*from)
			*to++ = *from;
	*to = '\0';
	unwrap(text);
	to = text;
	for (const char *from = text; *from; from++) {
		size_t markup = markup_length(from);
		unsigned char c = (unsigned char)*from;

		if (c == '\n' || c == '\r' || !strncmp(from, "\\n", 2))
			*to++ = '\n';
		else if (markup || c <= ' ' || c > '~')
			*to++ = ' ';
		else if (strncmp(from, "\\_", 2) != 0) /* as Markdown writes an underscore */
			*to++ = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
		from += markup ? markup - 1 : 0;
	}
	*to = '\0';
}

/* How many colons stand before these words on their line, or -1. */
static int colons_before(const char *text, const char *words)
{
	const char *at = find(text, text + strlen(text), words);
	int colons = at ? 0 : -1;

	for (; at && at > text && at[-1] != '\n'; at--)
		colons += at[-1] == ':';
	return colons;
}

/* pdsh, `srun -l` and logs begin each line with a host or a time, whose colons would end our lists.
 */
static void blank_labels(char *text)
{
	int colons = colons_before(text, "max_qp_init_rd_atom");

	if (colons <= 0 || colons != colons_before(text, "max_mcast_qp_attach"))
		return;
	for (char *line = text, *end; *line; line = end + (*end != '\0')) {
		char *label_end = line;

		end = strchrnul(line, '\n');
		for (int i = 0; i < colons && label_end; i++) {
			label_end = memchr(label_end, ':', (size_t)(end - label_end));
			label_end = label_end ? label_end + 1 : NULL;
		}
		/* A paste may begin after the first line's label. */
		if (label_end && !find(line, label_end, DEVINFO_START))
			memset(line, ' ', (size_t)(label_end - line));
	}
}

/* Makes one line, with single spaces, and with none before a key's colon. */
static void flatten(char *text)
{
	char *to = text;

	for (const char *from = text; *from; from++) {
		if (*from == ':' && from[1] != ':' && to > text && to[-1] == ' ')
			to--;
		if (*from > ' ')
			*to++ = *from;
		else if (to > text && to[-1] != ' ')
			*to++ = ' ';
	}
	*to = '\0';
}

/* What is wrong with a text that has no limits. */
static const char *why_no_limits(const char *text)
{
	bool has_head = value_of(text, DEVINFO_START) || value_of(text, "node_guid:");

	if (!*text)
		return "it is empty, and so not the output of `ibv_devinfo -v`";
	if (value_of(text, "max_cqe:") || value_of(text, "max_msg_sz:"))
		return "it lacks its beginning; " SAVE_WHOLE;
	if (has_head && value_of(text, "state:"))
		return "it lacks the limits; save the output of `ibv_devinfo -v`, with the -v";
	if (has_head)
		return "it ends before the limits; " SAVE_WHOLE ", with the -v";
	if (value_of(text, "no ib devices found") || value_of(text, "failed to get ib devices") ||
	    value_of(text, "failed to open device") || value_of(text, "wasn't found"))
		return "it says that ibv_devinfo could not open a device; run that on the host with the card";
	return "it is not the output of `ibv_devinfo -v`";
}

/* A paste may have a short listing before the long one, or have lost its first line. */
static const char *cut_device(const char *text, char extract[DEVINFO_EXTRACT_SIZE])
{
	const char *end = text + strlen(text),
		   *limits = find(text, end, "max_mr_size:") ?: find(text, end, "max_qp:");

	if (!limits)
		return why_no_limits(text);

	const char *start = NULL,
		   *head = find(text, limits, "transport:") ?: find(text, limits, "vendor_id:");

	for (const char *at = text; (at = find(at, limits, DEVINFO_START));
	     at += strlen(DEVINFO_START))
		start = at;
	end = find(limits, end, DEVINFO_START) ?: end;

	const char *from = start ?: head ?: limits;

	snprintf(extract, DEVINFO_EXTRACT_SIZE, "%s%.*s", start ? "" : DEVINFO_START " unnamed ",
		 (int)(end - from), from);
	return NULL;
}

const char *devinfo_extract(const char *path, char extract[DEVINFO_EXTRACT_SIZE])
{
	int fd = sys_open(path, O_RDONLY);
	char *text = fd < 0 ? NULL : sys_pages(DEVINFO_MAX_BYTES + 2);
	ssize_t got = text ? 1 : -1;
	size_t size = 0;

	while (got > 0 && size <= DEVINFO_MAX_BYTES) {
		got = sys_read(fd, text + size, DEVINFO_MAX_BYTES + 1 - size);
		size += (size_t)MAX(got, 0);
	}

	const char *problem = got < 0 ? strerrordesc_np(errno) ?: "it cannot be read" : NULL;

	if (got < 0 && errno == ENOENT)
		problem = "there is no such file, and no such card; `--card list` shows the cards";
	if (size > DEVINFO_MAX_BYTES)
		problem = "it is larger than 1 MiB, which no output of `ibv_devinfo -v` is";
	if (!problem) {
		clean(text, size);
		blank_labels(text);
		flatten(text);
		problem = cut_device(text, extract);
	}
	sys_unmap(text, DEVINFO_MAX_BYTES + 2);
	fd_close(fd);
	return problem;
}

/* Returns false for anything else, such as the "32,768" or "1.8e+19" of a spreadsheet. */
static bool read_number(const char *text, uint64_t *number)
{
	char *end;

	*number = strtoull(text, &end, strncmp(text, "0x", 2) ? 10 : 16);
	return isdigit((unsigned char)*text) &&
	       (!is_word(*end) || !strncmp(end, "bytes", 5) || !strncmp(end, "khz", 3) ||
		!strncmp(end, "us", 2)) &&
	       !(*end && strchr(",.'", *end) && isdigit((unsigned char)end[1]));
}

/* A name that has its number in brackets, as in "2x (16)". */
static bool read_code(const char *text, uint64_t *number)
{
	text = text ? strpbrk(text, "(:") : NULL;
	return text && *text == '(' && strchr(text, ')') && read_number(text + 1, number);
}

static bool say_no_number(const char *key, const char *value, char *problem, size_t size)
{
	snprintf(problem, size, "its %.*s is '%.*s', and not a number as ibv_devinfo prints it",
		 (int)strlen(key) - 1, key, (int)MIN(strcspn(value, " "), 30), value);
	return false;
}

static bool read_limits(struct model *model, const char *extract, char *problem, size_t size)
{
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		const char *value = field_value(extract, field);
		uint64_t *limit = &model->limits[field->limit];

		if (!value && field->needed) {
			snprintf(problem, size, "it lacks the line %.*s; " SAVE_WHOLE,
				 (int)strlen(field->key) - 1, field->key);
			return false;
		}
		if (value && !*value) {
			snprintf(problem, size, "it ends in the line %.*s; " SAVE_WHOLE,
				 (int)strlen(field->key) - 1, field->key);
			return false;
		}
		if (value &&
		    !(field->limit == LIMIT_ATOMICS ? read_code : read_number)(value, limit))
			return say_no_number(field->key, value, problem, size);
	}
	return true;
}

/* The bits of the names that stand between a key and the next. */
static uint64_t read_odp(const char *extract, const char *key)
{
	static const struct {
		const char *name;
		uint32_t bit;
	} names[] = {
		{ "odp_support", IBV_ODP_SUPPORT },
		{ "odp_support_implicit", IBV_ODP_SUPPORT_IMPLICIT },
		{ "support_send", IBV_ODP_SUPPORT_SEND },
		{ "support_recv", IBV_ODP_SUPPORT_RECV },
		{ "support_write", IBV_ODP_SUPPORT_WRITE },
		{ "support_read", IBV_ODP_SUPPORT_READ },
		{ "support_atomic", IBV_ODP_SUPPORT_ATOMIC },
		{ "support_srq", IBV_ODP_SUPPORT_SRQ_RECV },
		{ "support_srq_recv", IBV_ODP_SUPPORT_SRQ_RECV }, /* MLNX_OFED 4 */
		{ "support_flush", ODP_FLUSH },
		{ "support_atomic_write", ODP_ATOMIC_WRITE },
	};
	const char *list = value_of(extract, key);
	uint64_t bits = 0;

	for (size_t i = 0; list && i < ARRAY_SIZE(names); i++)
		if (find(list, strchrnul(list, ':'), names[i].name))
			bits |= names[i].bit;
	return bits;
}

/* The types of QP are the next list after the highest rate. */
static bool paces_rc(const char *extract)
{
	const char *rate = value_of(extract, "qp_rate_limit_max:");
	const char *types = rate ? value_of(rate, "supported_qp:") : NULL;

	return types && strchr(rate, ':') >= types - strlen(": ") &&
	       find(types, strchrnul(types, ':'), "support_rc");
}

static void read_features(struct model *model, const char *extract)
{
	/* MLNX_OFED 4 prints no line for some features that the card has. */
	bool is_complete = !value_of(extract, "device_cap_exp_flags:");
	uint64_t flags = 0;

	read_number(value_of(extract, "device_cap_flags_ex:") ?: "", &flags);
	/* Both bits: a ConnectX-6, which cannot flush, has been seen with the first. */
	model->limits[LIMIT_FLUSH] = (flags & DEVICE_FLUSHES) == DEVICE_FLUSHES;
	model->limits[LIMIT_ATOMIC_WRITE] = (flags & DEVICE_ATOMIC_WRITE) != 0;
	model->limits[LIMIT_ODP] = read_odp(extract, "general_odp_caps:");
	model->limits[LIMIT_RC_ODP] = read_odp(extract, "rc_odp_caps:");
	model->limits[LIMIT_UC_ODP] = read_odp(extract, "uc_odp_caps:");
	model->limits[LIMIT_UD_ODP] = read_odp(extract, "ud_odp_caps:");
	model->limits[LIMIT_XRC_ODP] = read_odp(extract, "xrc_odp_caps:");
	model->limits[LIMIT_RATE_LIMITS] = paces_rc(extract);
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++)
		if (field->is_feature && !field_value(extract, field) &&
		    (is_complete || field->limit == LIMIT_TAGS))
			model->limits[field->limit] = 0;
	if (!is_complete)
		model->limits[LIMIT_TIMESTAMPS] = model->clock_khz;
}

static bool read_clock(struct model *model, const char *extract, char *problem, size_t size)
{
	const char *key = "hca_core_clock:", *value = device_value_of(extract, key);
	uint64_t khz = 0;

	if (value && (!read_number(value, &khz) || khz > UINT32_MAX))
		return say_no_number(key, value, problem, size);
	model->clock_khz = (uint32_t)khz;
	return true;
}

/* The place of the RoCE v2 GID of this address, which may have all its zeros or not. */
static enum gid_place place_of(const char *address)
{
	if (!strncmp(address, "fe80:", 5))
		return PLACE_LINK_LOCAL_V2;
	return strncmp(address + strspn(address, "0:"), "ffff:", 5) ? PLACE_IPV6_V2 : PLACE_IPV4_V2;
}

/* Lines such as "gid[ 3]: ::ffff:198.51.100.7, roce v2". Old versions print no type. */
static void read_gids(struct model *model, const char *port, const char *end)
{
	uint8_t places[GID_PLACES] = { 0 }, count = 0;
	const char *previous = "";

	for (const char *at = port; (at = find(at, end, "gid[")); at++) {
		char *address;
		unsigned long index = strtoul(at + strlen("gid["), &address, 10);

		address += strspn(address, "]: ");

		size_t length = strcspn(address, ", ");
		const char *type = address + length + strspn(address + length, ", ");

		if (index >= GID_PLACES || index < count || !length)
			break;
		places[index] = place_of(address) -
				(!strncmp(type, "roce v1", 7) || !strncmp(type, "rocev1", 6));
		/* An address that comes twice is for v1 first. */
		if (count && !strncmp(previous, address, length + 1))
			places[count - 1] = place_of(address) - 1;
		previous = address;
		count = (uint8_t)(index + 1);
	}
	/* A port that has no address yet shows nothing of where they go. */
	if (count && memchr(places, PLACE_IPV4_V2, count)) {
		model->gid_count = count;
		memcpy(model->gid_places, places, sizeof(places));
	}
}

static void read_port(struct model *model, const char *port)
{
	const char *end = port + strlen(port), *link_layer = value_of(port, "link_layer:");
	uint64_t width, speed;

	/* The next port has this line too. */
	end = find(value_of(port, "max_msg_sz:"), end, "max_msg_sz:") ?: end;
	model->infiniband = link_layer && !strncmp(link_layer, "infiniband", strlen("infiniband"));
	if (read_code(value_of(port, "active_width:"), &width) && port_lanes(width))
		model->width = (uint8_t)width;
	if (read_code(value_of(port, "active_speed:"), &speed) && port_lane_mbps(speed))
		model->speed = (uint16_t)speed;
	if (!model->infiniband)
		read_gids(model, port, end);
}

/* urnic speaks InfiniBand's transport, as RoCE does too. */
static bool check_transport(const char *extract, char *problem, size_t size)
{
	const char *transport = value_of(extract, "transport:");
	const char *pkeys = value_of(extract, "pkey_tbl_len:");
	const char *other = NULL;

	/* A paste may have lost that line. Only an iWARP port has no P_Keys. */
	if (transport ? !strncmp(transport, "iwarp", 5) : pkeys && !strncmp(pkeys, "0 ", 2))
		other = "iWARP";
	else if (transport && !strncmp(transport, "usnic", 5))
		other = "usNIC";
	else if (transport && !strncmp(transport, "unspecified", 11))
		other = "a transport of its own, as an EFA does";
	if (other)
		snprintf(
			problem, size,
			"its first device speaks %s, and urnic only RoCE and InfiniBand; `ibv_devinfo -v -d NAME` saves another device",
			other);
	return !other;
}

/* Finds a wrap that unwrap() could not mend, as without indents. The GIDs' lines are the longest.
 */
static bool check_wrapping(const char *extract, char *problem, size_t size)
{
	const char *end = extract + strlen(extract);

	for (const char *at = extract; (at = find(at, end, "gid[")); at++) {
		char address[INET6_ADDRSTRLEN] = "", type[5] = "", version[3] = "";
		int fields_read = sscanf(at, "gid[%*[ 0-9]]: %45[0-9a-f:.]%*[,] %4s %2s", address,
					 type, version);
		bool has_type = fields_read > 1 && *type == 'r';

		/* The last may have been cut off. */
		if (!strchr(at + MIN(strlen(at), GID_LINE_SIZE), ':'))
			break;
		if (fields_read < 1)
			continue;
		if (inet_pton(AF_INET6, address, &(struct in6_addr){ 0 }) == 1 &&
		    (!has_type || !strcmp(version, "v1") || !strcmp(version, "v2")))
			continue;
		snprintf(problem, size,
			 "its lines have been wrapped, some within a word; " SAVE_WHOLE
			 " straight to a file");
		return false;
	}
	return true;
}

/* Only the GIDs come after the speed, and a port without an address has none. */
static bool check_port(const char *extract, char *problem, size_t size)
{
	uint64_t speed;

	if (!value_of(extract, "port:") && !value_of(extract, "max_msg_sz:"))
		snprintf(problem, size, "it ends before its port; " SAVE_WHOLE);
	else if (!read_code(value_of(extract, "active_speed:"), &speed))
		snprintf(problem, size,
			 "it ends within its port, before active_speed; " SAVE_WHOLE);
	else if (!value_of(extract, "max_msg_sz:"))
		snprintf(problem, size, "it lacks the line max_msg_sz; " SAVE_WHOLE);
	else
		return true;
	return false;
}

/* Some drivers report windows and multicast groups for which their provider has no verbs. */
static void drop_verbless(struct model *model, const struct model *like)
{
	if (!like->limits[LIMIT_MW]) {
		model->limits[LIMIT_MW] = 0;
		model->limits[LIMIT_FLAGS] &=
			~(uint64_t)(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	}
	if (!like->limits[LIMIT_GROUPS])
		model->limits[LIMIT_GROUPS] = model->limits[LIMIT_GROUP_QPS] = 0;
}

bool devinfo_parse(struct model *model, const char *extract, char *problem, size_t size)
{
	const char *name = value_of(extract, DEVINFO_START) ?: "";
	struct maker maker = { .device_name = name };
	struct model like;

	read_number(value_of(extract, "vendor_id:") ?: "", &maker.vendor_id);
	read_number(value_of(extract, "vendor_part_id:") ?: "", &maker.part_id);
	model_init_like(&like, &maker);
	*model = like;
	snprintf(model->title, sizeof(model->title), "the dump's %.*s", (int)strcspn(name, " "),
		 name);
	if (!check_transport(extract, problem, size) || !check_wrapping(extract, problem, size) ||
	    !read_limits(model, extract, problem, size) || !check_port(extract, problem, size) ||
	    !read_clock(model, extract, problem, size))
		return false;
	read_features(model, extract);
	read_port(model, extract);
	drop_verbless(model, &like);
	return true;
}
