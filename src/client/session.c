/* Makes calls to the agent, and finds or starts the next one when it has died. */
#include "client/session.h"

#include <fcntl.h>
#include <poll.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/process.h"
#include "base/sys.h"
#include "client/fork.h"
#include "client/reply.h"
#include "client/spawn.h"
#include "host/interfaces.h"

#define START_LIMIT (10 * SECOND)
#define RESPAWN_PERIOD (500 * MILLISECOND)
/* An agent may have made way for a newcomer with better limits, who is starting the next. */
#define NEWCOMERS_TURN (20 * MILLISECOND)
/* After a setuid(), our agent would be one that the other survivors cannot use. */
#define OWNERS_TURN (2 * SECOND)
/* How long a call waits for others to start the agent, if we cannot. */
#define SANDBOX_PATIENCE (100 * MILLISECOND)
/* The pause between tries to connect grows by a part of the time that has passed. */
#define FIRST_CONNECT_PAUSE (200 * MICROSECOND)
#define PAUSE_GROWTH_DIVISOR 8
#define TRIES_FOR_A_BETTER_AGENT 3
/* Each try but the first means that another agent has died during the call. */
#define CALL_TRIES 8

/* Held for a whole call. It is taken inside a lane's lock, so nothing allocates under it. */
static struct mutex mutex = MUTEX_INIT(RANK_SESSION);
static struct session current = { -1, -1 };
static uint32_t number, last_number, connection, last_serial;
static struct capture capture = { .fd = -1 };

struct capture *session_capture(void)
{
	return capture.fd >= 0 ? &capture : NULL;
}

/* How long to leave the starting of an agent to others. */
static nanos spawn_delay(bool resuming, bool sandboxed)
{
	if (!resuming)
		return 0;
	if (sandboxed)
		return NEVER;
	return current.instance.user == geteuid() ? NEWCOMERS_TURN : OWNERS_TURN;
}

static int connect_locked(const struct settings *settings)
{
	bool resuming = current.client, sandboxed = spawn_may_be_fatal();
	nanos began = sys_now(), next_spawn = spawn_delay(resuming, sandboxed);
	nanos limit = next_spawn == NEVER ? SANDBOX_PATIENCE : START_LIMIT;
	uint32_t headroom = sandboxed ? 0 : process_headroom();
	int err, spawns = 0;

	for (;;) {
		err = shake_hands(&current, settings, capture.fd,
				  spawns < TRIES_FOR_A_BETTER_AGENT ? headroom : 0);
		if (err != ECONNRESET && err != ERESTART)
			break;

		nanos waited = sys_now() - began;

		if (err == ERESTART)
			next_spawn = 0;

		if (waited > limit) {
			if (!resuming)
				complain("the agent does not start; run `urnic agent` to see why");
			return resuming ? ENODEV : ETIMEDOUT;
		}
		if (waited >= next_spawn) {
			struct instance instance = session_wants(&current);

			if (!spawn_agent(&instance))
				return ENODEV;
			spawns++;
			next_spawn = waited + RESPAWN_PERIOD;
		}
		sys_sleep(FIRST_CONNECT_PAUSE + waited / PAUSE_GROWTH_DIVISOR);
	}
	if (!err)
		atomic_add(&connection, 1);
	return err;
}

static void end_locked(void)
{
	fd_drop(&current.socket);
	fd_drop(&current.vault);
	current.client = 0;
	store_release(&number, 0);
}

static int begin_locked(const struct settings *settings)
{
	/* Without the vault, nothing is lost with the agent but the connection. */
	if (number && current.vault < 0 && sys_wait(current.socket, POLLRDHUP, 0))
		end_locked();
	if (number)
		return 0;
	if (*settings->capture && capture.fd < 0) {
		int fd = capture_open(settings->capture);

		if (fd < 0)
			return EIO;
		capture_init(&capture, fd);
	}

	int err = connect_locked(settings);

	if (err)
		end_locked();
	else
		store_release(&number, atomic_add(&last_number, 1));
	return err;
}

/* Returns 0 or an errno, as session_call() does. */
static int resume_locked(void)
{
	int err = current.vault < 0 ? ESTALE : connect_locked(settings_get());

	if (!err)
		return 0;
	if (err != ESTALE && err != EPROTONOSUPPORT)
		return ENODEV;
	end_locked();
	return ECONNRESET;
}

static int call_locked(struct message *message, const struct fd_list *sent,
		       struct fd_list *received)
{
	struct message reply;
	int err = ECONNRESET;

	if (message->type == MESSAGE_CM)
		message->cm.serial = ++last_serial;
	for (int try = 0; try < CALL_TRIES && err == ECONNRESET; try++) {
		err = current.socket < 0 ? resume_locked() : 0;
		if (err)
			return err;
		err = message_send(current.socket, message, sent)
			      ?: reply_receive(current.socket, &reply, received, true);
		/* After a timeout, the late reply would be taken for the next one's. */
		if (err == EAGAIN)
			err = ECONNRESET;
		if (err == ECONNRESET)
			fd_drop(&current.socket);
	}
	if (err && err != EMFILE)
		return err == ECONNRESET ? ENODEV : err;
	/* With EMFILE, only its descriptors are lost. */
	*message = reply;
	return err ?: reply.status;
}

/* A successor learns from this lock that we still live, even while we are stopped. */
static void lock_vault(void)
{
	if (current.vault >= 0)
		fcntl(current.vault, F_SETLK,
		      &(struct flock){ .l_type = F_WRLCK, .l_start = current.client, .l_len = 1 });
}

static int take_vault_locked(void)
{
	struct fd_list fds = { 0 };
	int err = call_locked(&(struct message){ .type = MESSAGE_VAULT }, NULL, &fds);

	if (err)
		return err;
	fd_keep(&current.vault, fds.fds[0]);
	lock_vault();
	return 0;
}

static void freeze(void)
{
	mutex_lock(&mutex);
	port_info_freeze();
}

static void thaw(void)
{
	/* If the vault has got another number, closing the old one has dropped the lock. */
	lock_vault();
	port_info_thaw();
	mutex_unlock(&mutex);
}

/* The child keeps the lineage, which lets it join the same agent even as another user. */
static const struct fork_hooks hooks = { .freeze = freeze, .thaw = thaw, .in_child = end_locked };

static int begin(bool keep)
{
	const struct settings *settings = settings_get();
	char problem[PROBLEM_SIZE];

	if (!settings)
		return EINVAL;
	if (reentered_at(RANK_SESSION))
		return EDEADLK;
	on_fork(FORK_SESSION, &hooks);
	if (!load_relaxed(&last_number) && !interfaces_check(settings, problem)) {
		complain("%s", problem);
		return ENODEV;
	}
	spawn_prepare();
	mutex_lock(&mutex);

	int err = begin_locked(settings);

	for (int try = 0; !err && keep && current.vault < 0; try++) {
		err = take_vault_locked();
		/* The agent has died or made way, in the moment before we could outlive it. */
		if (err == ECONNRESET && try < CALL_TRIES)
			err = begin_locked(settings);
	}
	mutex_unlock(&mutex);
	return err;
}

int session_begin(void)
{
	return begin(false);
}

int session_keep(void)
{
	return begin(true);
}

void session_end(void)
{
	mutex_lock(&mutex);
	end_locked();
	fd_drop(&capture.fd);
	mutex_unlock(&mutex);
}

/* `session` is NULL for any. */
static int call(const uint32_t *session, struct message *message, const struct fd_list *sent,
		struct fd_list *received)
{
	if (reentered_at(RANK_SESSION))
		return EDEADLK;
	mutex_lock(&mutex);

	bool has_nothing_to_lose = number && current.vault < 0 && !session;
	int err = ECONNRESET;

	if (number && (!session || *session == number))
		err = call_locked(message, sent, received);
	for (int try = 0; has_nothing_to_lose && err == ECONNRESET && try < CALL_TRIES; try++)
		err = begin_locked(settings_get()) ?: call_locked(message, sent, received);

	mutex_unlock(&mutex);
	return err;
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

static bool is_missing(const struct settings *settings, uint32_t place)
{
	if (number)
		return !current.ifindex[place] || interface_is_gone(current.ifindex[place]);
	return !if_nametoindex(settings->netdevs[place]) && errno == ENODEV;
}

uint32_t session_missing_interfaces(void)
{
	const struct settings *settings = settings_get();
	uint32_t missing = 0;

	if (!settings->netdev_count)
		return 0;
	on_fork(FORK_SESSION, &hooks);
	mutex_lock(&mutex);
	for (uint32_t i = 0; i < settings->netdev_count; i++)
		missing |= (uint32_t)is_missing(settings, i) << i;
	mutex_unlock(&mutex);
	return missing;
}

static bool reopen_locked(const struct settings *settings, uint32_t place)
{
	uint32_t ifindex = if_nametoindex(settings->netdevs[place]);
	struct message port = { .type = MESSAGE_OPEN_PORT, .lane.ifindex = ifindex };
	struct message frames = { .type = MESSAGE_LEND_FRAMES, .lane.ifindex = ifindex };
	struct fd_list fds = { 0 };
	int err = ifindex ? call_locked(&port, NULL, NULL) : ENODEV;

	if (!err && settings->raw)
		err = open_frames(ifindex, &fds) ?: call_locked(&frames, &fds, NULL);
	fd_list_close(&fds);
	if (!err)
		current.ifindex[place] = ifindex;
	else if (ifindex)
		complain("cannot open the new interface %s: %s", settings->netdevs[place],
			 strerrordesc_np(err));
	return !err;
}

bool session_reopen_interfaces(void)
{
	const struct settings *settings = settings_get();
	bool any = false;

	mutex_lock(&mutex);
	for (uint32_t i = 0; number && i < settings->netdev_count; i++)
		any |= is_missing(settings, i) && reopen_locked(settings, i);
	mutex_unlock(&mutex);
	return any;
}

struct instance session_instance(void)
{
	mutex_lock(&mutex);

	struct instance instance = current.instance;

	mutex_unlock(&mutex);
	return instance;
}

uint32_t session_number(void)
{
	return load_acquire(&number);
}

uint32_t session_connection(void)
{
	return load_acquire(&number) ? load_acquire(&connection) : 0;
}
