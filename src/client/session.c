#include "client/session.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "base/sys.h"
#include "client/spawn.h"
#include "host/interfaces.h"
#include "link/capture.h"
#include "link/packet_socket.h"

#define START_LIMIT (10 * SECOND)
#define RESPAWN_PERIOD (500 * MILLISECOND)
#define REPLY_LIMIT_SECONDS 30
/* Shells that merely list our files also redirect low descriptors, without asking whose they are.
 */
#define HIGH_FD 300

/* Held for a whole call. It is taken inside a lane's lock, so nothing allocates under it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct session current;

static uint32_t number, last_number;
static struct capture capture = { .fd = -1 };
static bool claimed;
static pid_t own_pid;
static void (*drain_hook)(void);
static const struct fork_hooks *fork_hooks[FORK_STAGES];

static int move_high(int fd)
{
	int high = fcntl(fd, F_DUPFD_CLOEXEC, HIGH_FD);

	if (high < 0)
		return fd;
	fd_close(fd);
	return fd_private(high);
}

/* Returns a socket to an agent of our user, or -1. */
static int find_agent(void)
{
	struct timeval limit = { .tv_sec = REPLY_LIMIT_SECONDS };

	for (int name = 0; name < AGENT_NAMES; name++) {
		struct sockaddr_un address;
		/* Not blocking: a stranger's socket may never accept. */
		int fd = fd_private(
			socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

		if (fd < 0)
			return -1;
		if (!syscall(SYS_connect, fd, &address, agent_address(&address, name)) &&
		    same_user(fd)) {
			fcntl(fd, F_SETFL, 0);
			setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
			return fd;
		}
		fd_close(fd);
	}
	return minus_one_with(ECONNREFUSED);
}

static int report_refusal(const struct settings *settings, const struct message *reply)
{
	uint32_t failed = reply->hello.failed_netdev;

	errno = reply->status;
	if (failed >= settings->netdev_count)
		complain("the agent refuses this process: %m");
	else if (reply->status == EADDRINUSE)
		complain(
			"UDP port 4791 is in use on %s, by Soft-RoCE, another user's urnic or another program; "
			"stop that (`ss -ulpn 'sport = 4791'` names it), or use another network namespace",
			settings->netdevs[failed]);
	else
		complain("cannot open UDP port 4791 on %s: %m", settings->netdevs[failed]);
	return reply->status;
}

static int greet(int fd, int wake_fd, const struct settings *settings)
{
	struct message message = {
		.type = MESSAGE_HELLO,
		.hello = { PROTOCOL_VERSION, settings->netdev_count, .cm_dscp = settings->cm_dscp,
			   .cm_pcp = settings->cm_pcp, .vlan = settings->vlan,
			   .devices = (uint8_t)settings->devices,
			   .infiniband = settings->infiniband, .raw = settings->raw,
			   .explain = settings->explain }
	};
	/* The socket alone would miss our death while a child still holds it. */
	int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
	struct fd_list fds = { 1, { wake_fd } };

	for (uint32_t i = 0; i < settings->netdev_count; i++)
		message.hello.ifindex[i] = if_nametoindex(settings->netdevs[i]);
	memcpy(message.hello.name, settings->name, sizeof(settings->name));
	fd_list_add(&fds, pidfd);
	int err = message_send(fd, &message, &fds) ?: message_receive(fd, &message, &fds, 0);
	fd_close(pidfd);

	if (err == EPROTONOSUPPORT)
		complain(
			"the running agent is of another version of urnic; end the programs that use it, and try again");
	else if (err && err != ECONNRESET)
		complain("no answer from the agent: %s", strerrordesc_np(err));
	if (err)
		return err;
	if (message.status)
		return report_refusal(settings, &message);
	current = (struct session){ .board_fd = move_high(fds.fds[0]), .wake_fd = wake_fd };
	return 0;
}

static int lend_frames(int fd, const char *netdev)
{
	struct message message = { .type = MESSAGE_LEND_FRAMES,
				   .lane.ifindex = if_nametoindex(netdev) };
	struct fd_list fds = { 0 };

	fd_list_add(&fds, packet_socket_sender());
	fd_list_add(&fds, packet_socket_roce(message.lane.ifindex, 0));

	int err = fds.count < 2 ? errno : message_send(fd, &message, &fds) ?: message_receive(fd, &message, NULL, 0) ?: message.status;

	fd_list_close(&fds);
	if (err && err != ECONNRESET)
		complain("cannot open a packet socket on %s: %s", netdev, strerrordesc_np(err));
	return err;
}

static int share_taps(int fd, const struct settings *settings)
{
	struct message message = { .type = MESSAGE_TAP, .faults = settings->faults };
	struct fd_list fds = { 0 };

	fd_list_add(&fds, capture.fd);
	if (!fds.count && !fault_rules_touch_packets(&settings->faults))
		return 0;
	return message_send(fd, &message, &fds) ?: message_receive(fd, &message, NULL, 0) ?: message.status;
}

struct capture *session_capture(void)
{
	return capture.fd >= 0 ? &capture : NULL;
}

/* Returns ECONNRESET if there is no agent yet, or it was just leaving. */
static int try_to_begin(const struct settings *settings)
{
	int fd = find_agent();

	if (fd < 0)
		return errno == ECONNREFUSED ? ECONNRESET : errno;

	int wake_fd = move_high(fd_private(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
	int err = wake_fd < 0 ? EMFILE : greet(fd, wake_fd, settings);
	bool greeted = !err;

	err = err ?: share_taps(fd, settings);

	for (uint32_t i = 0; settings->raw && i < settings->netdev_count && !err; i++)
		err = lend_frames(fd, settings->netdevs[i]);
	if (err) {
		fd_close(greeted ? current.board_fd : -1);
		fd_close(wake_fd);
		fd_close(fd);
		return err;
	}
	current.socket = move_high(fd);
	store_release(&number, atomic_add(&last_number, 1));
	return 0;
}

static int begin_locked(const struct settings *settings)
{
	nanos began = sys_now(), spawned = 0;
	int err;

	if (*settings->capture && capture.fd < 0) {
		int fd = capture_open(settings->capture);

		if (fd < 0)
			return EIO;
		capture_init(&capture, move_high(fd));
	}
	while ((err = try_to_begin(settings)) == ECONNRESET) {
		nanos now = sys_now();

		if (now - began > START_LIMIT) {
			complain("the agent does not start; run `urnic agent` to see why");
			return ETIMEDOUT;
		}
		if (now - spawned > RESPAWN_PERIOD) {
			if (!spawn_agent())
				return ENODEV;
			spawned = now;
		}
		sys_sleep(200 * MICROSECOND + (now - began) / 8);
	}
	return err;
}

static void end_locked(void)
{
	fd_close(current.socket);
	fd_close(current.board_fd);
	fd_close(current.wake_fd);
	store_release(&number, 0);
	claimed = false;
}

static int begin(struct session *claim)
{
	const struct settings *settings = settings_get();
	char problem[PROBLEM_SIZE];
	int cancel_state;

	if (!settings)
		return EINVAL;
	if (!load_relaxed(&last_number) && !interfaces_check(settings, problem)) {
		complain("%s", problem);
		return ENODEV;
	}
	session_on_fork(FORK_STAGES, NULL);
	spawn_prepare();

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&mutex);
	if (number && !claimed && sys_wait(current.socket, POLLRDHUP, 0))
		end_locked();
	int err = number ? 0 : begin_locked(settings);
	if (claim && !err) {
		*claim = current;
		claimed = true;
	}
	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}

int session_call(struct message *message, struct fd_list *received)
{
	return session_call_with(message, NULL, received);
}

int session_call_with(struct message *message, const struct fd_list *sent, struct fd_list *received)
{
	pthread_mutex_lock(&mutex);
	int err = number ? message_send(current.socket, message, sent)
				   ?: message_receive(current.socket, message, received, 0)
			 : ECONNRESET;
	/* A late reply would be taken for the next one's, so the session is over. */
	if (err == EAGAIN) {
		shutdown(current.socket, SHUT_RDWR);

		err = ECONNRESET;
	}
	pthread_mutex_unlock(&mutex);
	return err ?: message->status;
}

bool session_agent_runs(void)
{
	int fd = find_agent();

	fd_close(fd);
	return fd >= 0;
}

int session_begin(void)
{
	return begin(NULL);
}

int session_claim(struct session *session)
{
	return begin(session);
}

void session_end(void)
{
	pthread_mutex_lock(&mutex);
	end_locked();
	pthread_mutex_unlock(&mutex);
}

void session_on_drain(void (*drain)(void))
{
	store_release(&drain_hook, drain);
}

void session_drain(void)
{
	void (*drain)(void) = load_acquire(&drain_hook);

	if (drain)
		drain();
}

bool session_is_borrowed(void)
{
	return getpid() != own_pid;
}

uint32_t session_number(void)
{
	return load_acquire(&number);
}

/* The hooks that prepare() ran: one that is added during the fork must not be finished. */
static THREAD_LOCAL const struct fork_hooks *prepared[FORK_STAGES];

static void before_fork(void)
{
	for (int stage = 0; stage < FORK_STAGES; stage++) {
		prepared[stage] = load_acquire(&fork_hooks[stage]);
		if (prepared[stage])
			prepared[stage]->prepare();
	}
	pthread_mutex_lock(&mutex);
	view_freeze();
}

static void finish_fork(bool child)
{
	view_thaw();
	pthread_mutex_unlock(&mutex);
	for (int stage = FORK_STAGES - 1; stage >= 0; stage--)
		if (prepared[stage])
			(child ? prepared[stage]->child : prepared[stage]->parent)();
}

static void after_fork_in_parent(void)
{
	finish_fork(false);
}

static void after_fork_in_child(void)
{
	fd_close_all_private();
	own_pid = getpid();
	capture.fd = -1;
	number = 0;
	claimed = false;
	finish_fork(true);
}

static void watch_forks(void)
{
	own_pid = getpid();
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void session_on_fork(enum fork_stage stage, const struct fork_hooks *hooks)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	if (hooks)
		store_release(&fork_hooks[stage], hooks);
}
