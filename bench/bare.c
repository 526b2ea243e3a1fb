/*
 * What the machine can do with no RDMA in the way.
 *
 *   bare writev                   ping-pong by process_vm_writev: median and p99, in us one way
 *   bare tcp-lat                  ping-pong on loopback, asleep in between: the mean, in us one way
 *   bare udp-lat|udp-bw [SERVER]  busy-polled ping-pong, in us one way; GSO and GRO, in Gb/s
 *   bare udp-unconnected [SERVER] that ping-pong with the sockets that RoCE needs
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#include "common.h"

#define ROUNDS 50000
#define PORT 5791
#define SEGMENT 4096
#define BATCH (15 * SEGMENT)

static double samples[ROUNDS];
static char buffer[65536];

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static void print_latency(void)
{
	qsort(samples, ROUNDS, sizeof(samples[0]), by_value);
	printf("%.3f %.3f\n", samples[ROUNDS / 2] * 1e6 / 2, samples[ROUNDS / 100 * 99] * 1e6 / 2);
}

static void writev_ping_pong(void)
{
	static volatile long word;
	pid_t parent = getpid();

	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	pid_t child = fork();
	/* Or a child would spin for ever after the host refused its parent's call. */
	must(child || (!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent));
	for (long round = 1; round <= ROUNDS; round++) {
		double began = seconds();

		while (!child && word < round)
			;
		must(process_vm_writev(child ?: parent, &(struct iovec){ &round, 8 }, 1,
				       &(struct iovec){ (void *)&word, 8 }, 1, 0) == 8);
		while (word < round)
			;
		samples[round - 1] = seconds() - began;
	}
	if (child && wait(NULL))
		print_latency();
}

static void tcp_ping_pong(void)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);

	must(!bind(listener, (void *)&address, sizeof(address)) && !listen(listener, 1) &&
	     !getsockname(listener, (void *)&address, &(socklen_t){ sizeof(address) }) &&
	     !connect(fd, (void *)&address, sizeof(address)));

	pid_t child = fork();
	double began = seconds();

	fd = child ? fd : accept(listener, NULL, NULL);
	setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	for (int round = 0; round < ROUNDS; round++) {
		must(!child || write(fd, buffer, 8) == 8);
		must(read(fd, buffer, 8) == 8);
		must(child || write(fd, buffer, 8) == 8);
	}
	if (child && wait(NULL))
		printf("%.3f\n", (seconds() - began) / ROUNDS / 2 * 1e6);
}

/* The client connects; the server does so to whoever speaks first. */
static int open_udp(const char *server)
{
	struct sockaddr_in address = { AF_INET, htons(PORT) };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 4 << 20 }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ 4 << 20 }, sizeof(int));
	must(!bind(fd, (void *)&address, sizeof(address)));
	if (server)
		must(inet_pton(AF_INET, server, &address.sin_addr) == 1);
	else
		must(recvfrom(fd, buffer, 1, MSG_PEEK, (void *)&address,
			      &(socklen_t){ sizeof(address) }) > 0);
	must(!connect(fd, (void *)&address, sizeof(address)));
	return fd;
}

static void udp_ping_pong(int fd, bool client)
{
	for (int round = 0; round < ROUNDS; round++) {
		double began = seconds();

		must(!client || send(fd, buffer, 8, 0) == 8);
		while (recv(fd, buffer, 8, MSG_DONTWAIT) < 0)
			;
		must(client || send(fd, buffer, 8, 0) == 8);
		samples[round] = seconds() - began;
	}
	print_latency();
}

/* Sends as a RoCE stack must: from a socket that is not connected, and with a source address. */
static void send_unconnected(int fd, struct sockaddr_in *to)
{
	union {
		char bytes[CMSG_SPACE(sizeof(struct in_pktinfo))];
		struct cmsghdr header;
	} control = { 0 };

	control.header =
		(struct cmsghdr){ CMSG_LEN(sizeof(struct in_pktinfo)), SOL_IP, IP_PKTINFO };
	struct msghdr message = { to, sizeof(*to), &(struct iovec){ buffer, 24 },
				  1,  &control,	   sizeof(control) };

	must(sendmsg(fd, &message, 0) > 0);
}

static void receive_with_addresses(int fd)
{
	struct sockaddr_in from;
	uint64_t control[16];
	struct msghdr message = { &from, sizeof(from), &(struct iovec){ buffer, sizeof(buffer) },
				  1,	 control,      sizeof(control) };

	while (recvmsg(fd, &message, MSG_DONTWAIT) < 0)
		;
}

/* The system calls of a RoCE ping-pong with no ACK, and nothing else. */
static void unconnected_ping_pong(int fd, bool client)
{
	int sender = socket(AF_INET, SOCK_DGRAM, 0);
	struct sockaddr_in peer;

	/* From here on, `fd` takes datagrams from any port. */
	must(!client || send(fd, buffer, 8, 0) == 8);
	must(client || recv(fd, buffer, 8, 0) == 8);
	must(!getpeername(fd, (void *)&peer, &(socklen_t){ sizeof(peer) }) &&
	     !connect(fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)));
	setsockopt(fd, SOL_IP, IP_PKTINFO, &(int){ 1 }, sizeof(int));
	usleep(client ? 100000 : 0);
	for (int round = 0; round < ROUNDS; round++) {
		double began = seconds();

		if (client)
			send_unconnected(sender, &peer);
		receive_with_addresses(fd);
		if (!client)
			send_unconnected(sender, &peer);
		samples[round] = seconds() - began;
	}
	print_latency();
}

/* The server counts what arrives in one second, and the client sends until it is refused. */
static void udp_stream(int fd, bool client)
{
	double began = seconds(), bytes = 0;

	setsockopt(fd, SOL_UDP, client ? UDP_SEGMENT : UDP_GRO, &(int){ client ? SEGMENT : 1 },
		   sizeof(int));
	while (client && send(fd, buffer, BATCH, 0) > 0 && seconds() - began < 2)
		;
	while (!client && seconds() - began < 1) {
		ssize_t size = recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT);

		bytes += size > 0 ? (double)size : 0;
	}
	printf("%.2f\n", bytes * 8 / 1e9);
}

int main(int argc, char **argv)
{
	must(argc > 1);
	if (!strcmp(argv[1], "writev"))
		writev_ping_pong();
	else if (!strcmp(argv[1], "tcp-lat"))
		tcp_ping_pong();
	else if (!strcmp(argv[1], "udp-unconnected"))
		unconnected_ping_pong(open_udp(argv[2]), argc > 2);
	else
		(strcmp(argv[1], "udp-lat") ? udp_stream : udp_ping_pong)(open_udp(argv[2]),
									  argc > 2);
	return 0;
}
