/*
 * job PORT: two processes that tolerate no failure. They keep one connection and one listener for
 * good. Each round exchanges checked messages on that connection and on a new one, and prints a
 * line.
 */
#include "process/kit.h"
#include "talk.h"

#define EXCHANGES 5

static int port;
static bool *listening;
static struct talk lasting, brief;

static void answer(struct talk *talk)
{
	for (int i = 0; i < EXCHANGES; i++, talk->token++)
		require(hear(talk, talk->token) && say(talk, ~talk->token));
}

static void ask(struct talk *talk)
{
	for (int i = 0; i < EXCHANGES; i++, talk->token++)
		require(say(talk, talk->token) && hear(talk, ~talk->token));
}

static void serve(void)
{
	struct rdma_cm_id *listener = make_endpoint(port, RAI_PASSIVE);

	require(listener && !rdma_listen(listener, 8));
	__atomic_store_n(listening, true, __ATOMIC_SEQ_CST);
	require(!rdma_get_request(listener, &lasting.id) && pick_up(&lasting));
	for (;; hang_up(&brief)) {
		require(!rdma_get_request(listener, &brief.id) && pick_up(&brief));
		answer(&brief);
		answer(&lasting);
		/* Only the client's disconnection ends this wait. */
		require(!hear(&brief, 0));
	}
}

int main(int argc, char **argv)
{
	require(argc == 2);
	port = (int)strtol(argv[1], NULL, 10);
	listening = shared_memory(sizeof(*listening));
	start_child(serve);
	await(__atomic_load_n(listening, __ATOMIC_SEQ_CST));
	require(call(&lasting, port));
	for (uint32_t round = 1;; round++) {
		brief.token = round << 16;
		require(call(&brief, port));
		ask(&brief);
		ask(&lasting);
		require(!rdma_disconnect(brief.id));
		hang_up(&brief);
		printf("round %u\n", round);
		fflush(stdout);
		usleep(2000);
	}
}
