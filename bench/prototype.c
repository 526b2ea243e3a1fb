/*
 * The least that a RoCE stack on UDP sockets must do: real buffers of 1 MiB, a header and a CRC for
 * each packet, and a window. It has no QP, key, retry or completion, so it is the limit for urnic.
 *
 *   prototype copy|gather PAYLOAD [SERVER]    the server prints Gb/s
 *
 * "copy" builds packets in a buffer of its own. "gather" has the kernel use the real buffers, even
 * before a packet is checked.
 */
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <stdbool.h>

#include "base/crc.h"
#include "common.h"

#define PORT 5792
#define MESSAGE (1U << 20)
#define WINDOW (1U << 20)
#define TOTAL_BYTES (2500UL << 20)
#define MAX_BATCH 64
#define MAX_DATAGRAM 65000

/* As long as a BTH and an ICRC together. */
struct header {
	uint64_t offset; /* in the whole stream */
	uint32_t unused, crc;
};

static char memory[MESSAGE] __attribute__((aligned(4096)));
static char staged[65536] __attribute__((aligned(4096)));
static struct header headers[MAX_BATCH];
static struct iovec parts[2 * MAX_BATCH];
static uint32_t payload, stride, batch;
static bool gathers;

static struct header *header_of(uint32_t packet)
{
	return gathers ? &headers[packet] : (struct header *)(staged + packet * stride);
}

static char *place_of(uint64_t offset, uint32_t packet)
{
	return memory + (offset + (uint64_t)packet * payload) % MESSAGE;
}

static char *payload_of(uint64_t offset, uint32_t packet)
{
	return gathers ? place_of(offset, packet) : (char *)(header_of(packet) + 1);
}

/* With urnic's own routine, which is the fastest that we know. */
static uint32_t crc_of(uint32_t packet, const char *bytes, char *copy)
{
	return crc_extend((uint32_t)header_of(packet)->offset, (const uint8_t *)bytes, payload,
			  (uint8_t *)copy);
}

/* The batch that begins at `offset` of the stream. */
static struct msghdr describe(uint64_t offset)
{
	parts[0] = (struct iovec){ staged, (size_t)batch * stride };
	for (size_t i = 0; gathers && i < batch; i++) {
		parts[2 * i] = (struct iovec){ &headers[i], sizeof(struct header) };
		parts[2 * i + 1] = (struct iovec){ place_of(offset, (uint32_t)i), payload };
	}
	return (struct msghdr){ .msg_iov = parts, .msg_iovlen = gathers ? 2 * batch : 1 };
}

static void send_all(int fd, uint64_t window)
{
	double began = seconds();

	setsockopt(fd, SOL_UDP, UDP_SEGMENT, &(int){ (int)stride }, sizeof(int));
	for (uint64_t sent = 0, acked = 0; sent < TOTAL_BYTES; sent += (uint64_t)batch * payload) {
		struct msghdr message = describe(sent);

		while (sent + (uint64_t)batch * payload - acked > window)
			if (recv(fd, &acked, sizeof(acked), MSG_DONTWAIT) < 0)
				must(seconds() - began < 20);
		for (uint32_t i = 0; i < batch; i++) {
			header_of(i)->offset = sent + (uint64_t)i * payload;
			header_of(i)->crc =
				crc_of(i, place_of(sent, i), gathers ? NULL : payload_of(sent, i));
		}
		must(sendmsg(fd, &message, 0) > 0);
	}
}

static void receive_all(int fd, uint64_t window)
{
	double began = seconds();
	uint64_t received = 0;

	for (uint64_t acked = 0; received < TOTAL_BYTES;) {
		struct msghdr message = describe(received);
		ssize_t size = recvmsg(fd, &message, MSG_DONTWAIT);
		uint32_t count = size > 0 ? (uint32_t)size / stride : 0;

		must(count || seconds() - began < 20);
		for (uint32_t i = 0; i < count; i++) {
			must(header_of(i)->offset == received + (uint64_t)i * payload &&
			     header_of(i)->crc == crc_of(i, payload_of(received, i), NULL));
			if (!gathers)
				memcpy(place_of(received, i), payload_of(received, i), payload);
		}
		received += (uint64_t)count * payload;
		if (received - acked >= window / 4) {
			acked = received;
			send(fd, &acked, sizeof(acked), 0);
		}
	}
	printf("%.2f\n", (double)received * 8 / (seconds() - began) / 1e9);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { AF_INET, htons(PORT) };
	int fd = socket(AF_INET, SOCK_DGRAM, 0), capacity = 4 << 20;

	must(argc > 2);
	gathers = !strcmp(argv[1], "gather");
	payload = (uint32_t)strtol(argv[2], NULL, 10);
	must(payload >= 1024 && payload <= 4096 && MESSAGE % payload == 0);
	stride = payload + (uint32_t)sizeof(struct header);
	batch = MAX_DATAGRAM / stride;
	memset(memory, 1, sizeof(memory));
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &capacity, sizeof(capacity));
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &capacity, sizeof(capacity));
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &capacity, &(socklen_t){ sizeof(capacity) });
	setsockopt(fd, SOL_UDP, UDP_GRO, &(int){ 1 }, sizeof(int));
	if (argc > 3)
		must(inet_pton(AF_INET, argv[3], &address.sin_addr) == 1);
	else
		must(!bind(fd, (void *)&address, sizeof(address)) &&
		     recvfrom(fd, staged, 1, MSG_PEEK, (void *)&address,
			      &(socklen_t){ sizeof(address) }) > 0);
	must(!connect(fd, (void *)&address, sizeof(address)));
	(argc > 3 ? send_all : receive_all)(fd, WINDOW < capacity / 2U ? WINDOW : capacity / 2U);
	return 0;
}
