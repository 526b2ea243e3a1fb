#include "client/session.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>

#include "base/log.h"
#include "base/sys.h"
#include "client/spawn.h"
#include "host/interfaces.h"
#include "link/capture.h"

#define START_LIMIT (10 * SECOND)
#define RESPAWN_PERIOD (500 * MILLISECOND)

/* Held for a whole call. It is taken inside a lane's lock, so nothing allocates under it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct session current;

static uint32_t number, last_number;
static struct capture capture = { .fd = -1 };
static bool claimed;
static pid_t own_pid;
static void (*drain_hook)(void);
static const struct fork_hooks *fork_hooks[FORK_STAGES];

struct capture *session_capture(void)
{
	return capture.fd >= 0 ? &capture : NULL;
}

static int begin_locked(const struct settings *settings)
{
	nanos began = sys_now(), spawned = 0;
	int err;

	if (*settings->capture && capture.fd < 0) {
		int fd = capture_open(settings->capture);

		if (fd < 0)
			return EIO;
		capture_init(&capture, fd_move_high(fd));
	}
	while ((err = greet_agent(settings, capture.fd, &current)) == ECONNRESET) {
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
	if (!err)
		store_release(&number, atomic_add(&last_number, 1));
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

/* `session` is NULL for any. */
static int call(const uint32_t *session, struct message *message, const struct fd_list *sent,
		struct fd_list *received)
{
	pthread_mutex_lock(&mutex);
	int err = number && (!session || *session == number)
			  ? message_send(current.socket, message, sent)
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

int session_call(struct message *message, struct fd_list *received)
{
	return call(NULL, message, NULL, received);
}

int session_call_with(struct message *message, const struct fd_list *sent, struct fd_list *received)
{
	return call(NULL, message, sent, received);
}

int session_call_in(uint32_t session, struct message *message, struct fd_list *received)
{
	return call(&session, message, NULL, received);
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
