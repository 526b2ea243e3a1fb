/* Writes packets to a pcapng file as the frames that a wire would carry. */
#include "link/filter/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "abi/subnet.h"
#include "base/log.h"
#include "base/sys.h"
#include "fault/dice.h"
#include "wire/bytes.h"
#include "wire/frame.h"
#include "wire/infiniband.h"
#include "wire/mad.h"

#define BLOCK_SECTION 0x0a0d0d0a
#define BLOCK_INTERFACE 1
#define BLOCK_PACKET 6
#define BYTE_ORDER_MAGIC 0x1a2b3c4d
#define LINKTYPE_ETHERNET 1
/* Wireshark decodes InfiniBand only inside these records, which ibdump writes too. */
#define LINKTYPE_ERF 197
#define ERF_INFINIBAND 21
#define ERF_VARYING_LENGTH 4
#define OPTION_COMMENT 1
#define OPTION_FLAGS 2
#define OPTION_NAME 2
#define OPTION_RESOLUTION 9
#define MAX_NOTE 96
#define LOCK_TRIES 1000

struct option {
	uint16_t code, length;
};

struct erf_header {
	uint64_t time; /* in seconds, with 32 bits of fraction */
	uint8_t type, flags;
	uint16_t record_size, losses, packet_size;
};

/* One section with an Ethernet interface, whose times are in nanoseconds. */
static const struct {
	struct {
		uint32_t type, size, magic;
		uint16_t major, minor;
		uint32_t length[2], size_again;
	} section;
	struct interface_block {
		uint32_t type, size;
		uint16_t link_type, reserved;
		uint32_t snap_length;
		struct option name_option;
		char name[8];
		struct option resolution_option;
		uint8_t resolution[4];
		struct option end;
		uint32_t size_again;
	} interface;
} opening = {
	{ BLOCK_SECTION, 28, BYTE_ORDER_MAGIC, 1, 0, { UINT32_MAX, UINT32_MAX }, 28 },
	{ BLOCK_INTERFACE,
	  44,
	  LINKTYPE_ETHERNET,
	  0,
	  0,
	  { OPTION_NAME, 5 },
	  "urnic",
	  { OPTION_RESOLUTION, 1 },
	  { 9 },
	  { 0 },
	  44 },
};

/* Writes all or nothing. Returns 0 or an errno. */
static int append(int fd, const struct iovec *parts, int count, size_t size)
{
	struct rlimit limit;

	/* Passing that limit would kill the program with SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur != RLIM_INFINITY &&
	    (rlim_t)lseek(fd, 0, SEEK_END) + size > limit.rlim_cur)
		return EFBIG;

	ssize_t written = syscall(SYS_writev, fd, parts, count);

	if (written < 0 || (size_t)written == size)
		return written < 0 ? errno : 0;
	/* Half a block would make readers reject the file. */
	return ftruncate(fd, lseek(fd, 0, SEEK_CUR) - written) ? errno : ENOSPC;
}

/*
 * A subnet's packets are of the second interface. Its description may come anywhere before them,
 * and twice does no harm, so a file that began with Ethernet's packets needs no search.
 */
static int add_infiniband(int fd)
{
	struct interface_block block = opening.interface, found;

	block.link_type = LINKTYPE_ERF;
	if (syscall(SYS_pread64, fd, &found, sizeof(found), sizeof(opening)) == sizeof(found) &&
	    !memcmp(&found, &block, sizeof(block)))
		return 0;
	return append(fd, &(struct iovec){ &block, sizeof(block) }, 1, sizeof(block));
}

static uint64_t id_of(const struct stat *status)
{
	return ((uint64_t)status->st_dev << 40 ^ status->st_ino) ?: 1;
}

/* Returns NULL, or what is wrong. */
static const char *prepare(int fd, bool infiniband)
{
	uint8_t found[sizeof(opening)];
	struct stat status;

	for (int try = 0; try < LOCK_TRIES && flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
	     try++)
		sys_sleep(MILLISECOND);
	if (fstat(fd, &status) || !S_ISREG(status.st_mode) || status.st_uid != geteuid())
		return "it is not a regular file of this user";
	if (status.st_size &&
	    (syscall(SYS_pread64, fd, found, sizeof(found), 0L) != sizeof(found) ||
	     memcmp(found, &opening, sizeof(found)) != 0))
		return "it holds something other than a capture of urnic's; remove it, or name another";

	/* It will hold the program's data and its keys. */
	int err = fchmod(fd, 0600) ? errno
		  : status.st_size
			  ? 0
			  : append(fd, &(struct iovec){ (void *)&opening, sizeof(opening) }, 1,
				   sizeof(opening));

	if (!err && (infiniband || (in_subnet() && lab->capture != id_of(&status))))
		err = add_infiniband(fd);
	return err ? strerrordesc_np(err) : NULL;
}

static int open_file(const char *path, bool infiniband)
{
	int fd = fd_private(sys_open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK));
	const char *problem = fd >= 0	       ? prepare(fd, infiniband)
			      : errno == ELOOP ? "it is a symbolic link"
					       : strerrordesc_np(errno);

	if (!problem) {
		flock(fd, LOCK_UN);
		return fd;
	}
	complain("cannot capture to %s: %s", path, problem);
	fd_close(fd);
	return -1;
}

int capture_open(const char *path)
{
	return open_file(path, false);
}

int capture_open_for_subnet(const char *path)
{
	return open_file(path, true);
}

void capture_init(struct capture *capture, int fd)
{
	struct stat status = { 0 };

	syscall(SYS_fstat, fd, &status);
	*capture = (struct capture){ .id = id_of(&status) };
	fd_keep(&capture->fd, fd);
}

static void invent_mac(uint8_t mac[MAC_SIZE], const struct in6_addr *gid)
{
	mac[0] = 2;
	mac[1] = 0;
	memcpy(mac + 2, gid->s6_addr + 12, 4);
}

static size_t build_frame(uint8_t *bytes, const struct packet *packet)
{
	struct frame frame = frame_for(packet);

	invent_mac(frame.smac, &packet->route->sgid);
	if (!gid_is_multicast(&packet->route->dgid))
		invent_mac(frame.dmac, &packet->route->dgid);
	return frame_build(bytes, &frame, packet);
}

/* A lane's packet has only the path bits of its source LID, until its link sends it. */
static size_t build_infiniband(uint8_t *bytes, struct packet packet, unsigned int flags)
{
	struct route route = *packet.route;

	if (flags & CAPTURE_OUT && !(flags & CAPTURE_ADDRESSED))
		route.slid = port_source_lid(subnet_port(route.device), route.slid);
	packet.route = &route;

	nanos now = sys_clock(CLOCK_REALTIME);
	size_t size = infiniband_build(bytes + sizeof(struct erf_header), &packet);
	struct erf_header header = { .time = htole64(now / SECOND << 32 |
						     (now % SECOND << 32) / SECOND),
				     .type = ERF_INFINIBAND,
				     .flags = ERF_VARYING_LENGTH,
				     .record_size = htobe16((uint16_t)(sizeof(header) + size)),
				     .packet_size = htobe16((uint16_t)size) };

	memcpy(bytes, &header, sizeof(header));
	return sizeof(header) + size;
}

static uint8_t *put_option(uint8_t *at, uint16_t code, const void *value, size_t length)
{
	memcpy(at, &(struct option){ code, (uint16_t)length }, sizeof(struct option));
	memcpy(at + sizeof(struct option), value, length);
	return at + sizeof(struct option) + align_up(length, 4);
}

static int append_block(int fd, uint32_t interface, const uint8_t *frame, uint32_t size,
			uint32_t direction, const char *note)
{
	uint8_t tail[32 + MAX_NOTE] = { 0 };
	uint8_t *at = put_option(tail + -size % 4, OPTION_FLAGS, &direction, sizeof(direction));
	nanos now = sys_clock(CLOCK_REALTIME);
	uint32_t head[] = { BLOCK_PACKET,  0,	 interface, (uint32_t)(now >> 32),
			    (uint32_t)now, size, size };

	if (*note)
		at = put_option(at, OPTION_COMMENT, note, strnlen(note, MAX_NOTE));
	at += sizeof(struct option);

	size_t tail_size = (size_t)(at - tail) + sizeof(head[1]);

	head[1] = (uint32_t)(sizeof(head) + size + tail_size);
	memcpy(at, &head[1], sizeof(head[1]));
	return append(fd,
		      (struct iovec[]){ { head, sizeof(head) },
					{ (void *)frame, size },
					{ tail, tail_size } },
		      3, head[1]);
}

/* In a lab, all hosts write one file. Only a refusal for want of a listener has no sender there. */
static bool sender_has_recorded(const struct capture *capture, const struct packet *packet)
{
	if (!lab || lab->capture != capture->id || packet->opcode == OPCODE_RAW ||
	    link_is_local(packet->route->link))
		return false;
	return fault_kind_of(packet) != TARGET_CM_REJ || get32(packet->payload + MAD_HEADER_SIZE);
}

void capture_packet(struct capture *capture, const struct packet *packet, unsigned int flags,
		    const char *note)
{
	bool raw = packet->opcode == OPCODE_RAW;
	uint8_t bytes[MAX_FRAME_SIZE];
	int saved_errno = errno;

	if (load_relaxed(&capture->stopped) ||
	    (flags & CAPTURE_IN && sender_has_recorded(capture, packet)) ||
	    (!raw && (packet->length > MAX_MTU || !opcodes[packet->opcode].name)))
		return;

	bool infiniband = !raw && packet->route->link == LINK_SUBNET;
	size_t size = raw	   ? packet->length
		      : infiniband ? build_infiniband(bytes, *packet, flags)
				   : build_frame(bytes, packet);

	if (!raw && flags & CAPTURE_DAMAGED)
		bytes[size - 1 - (infiniband ? VCRC_SIZE : 0)] ^= 1;

	int err = append_block(capture->fd, infiniband, raw ? packet->payload : bytes,
			       (uint32_t)size, flags & (CAPTURE_IN | CAPTURE_OUT), note);

	if (err && !atomic_swap(&capture->stopped, true))
		complain("the capture has stopped, and the program goes on: %s",
			 strerrordesc_np(err));
	errno = saved_errno;
}
