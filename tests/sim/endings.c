#include "endings.h"

#include "engine/completer.h"
#include "engine/completion.h"
#include "sides.h"

void endings_reset(struct process *asking, struct process *serving)
{
	uint32_t psn = sides_begin(asking, serving);
	enum wqe_op op = one_in(2) ? WQE_WRITE : WQE_READ;
	uint32_t count = between(1, DEPTH);

	sides_post(op, between(1, DEPTH));
	side_run(&server);
	side_reconnect(&asker, psn);
	side_reconnect(&server, psn);

	sides_post(op, count);
	side_run(&asker);
	require(!side_successes(&asker),
		"a request was completed by what answered the QP's earlier life");
	side_run(&server);
	side_run(&asker);
	require(side_successes(&asker) == count &&
			!memcmp(words.asker, words.server, count * sizeof(uint64_t)),
		"a QP does not work after a RESET");
	sides_end();
}

void endings_flush(struct process *asking, struct process *serving)
{
	const uint8_t reused = 0xff;

	sides_begin(asking, serving);
	memset(words.source, 0, LARGE);
	memset(words.target, 0, LARGE);
	sides_post_one(WQE_WRITE, words.source, words.target, LARGE);
	qp_enter_error(&asker.qp);
	require(cq_count(&asker.cq) == 1 && !side_successes(&asker), "the request was not flushed");

	memset(words.source, reused, LARGE);
	side_run(&server);
	require(!memchr(words.target, reused, LARGE), "a buffer was read after its flush");
	sides_end();
}

static void run_fully(const struct side *side)
{
	side_run(side);
	lane_lock(side->process->lane);
	lane_run(side->process->lane, true);
	lane_unlock(side->process->lane);
}

void endings_region(struct process *asking, struct process *serving)
{
	uint32_t psn = sides_begin(asking, serving), count = between(1, DEPTH);
	/* A link with strays leaves a repeat that fails to the timeout, and these QPs have none. */
	bool answered = asker.qp.route.link == LINK_EXACT || one_in(2);

	if (!answered)
		server.qp.resp.psn = (psn + count) & PSN_MASK;
	sides_post(WQE_READ, count);
	if (answered) {
		side_run(&server);
		completer_ask_again(&asker.qp);
		engine_transmit(asker.qp.engine);
	}
	/* No key is of this PD. */
	server.qp.who.pd = &server;
	for (int round = 0; round < 20; round++) {
		run_fully(&asker);
		run_fully(&server);
	}
	require(server.qp.state == (answered ? IBV_QPS_RTS : IBV_QPS_ERR),
		"after a repeated READ of a region that has ended, the responder is in state %d",
		server.qp.state);
	require(cq_count(&asker.cq) == count &&
			cq_peek(&asker.cq)->wc.status ==
				(answered ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR) &&
			side_successes(&asker) == (answered ? count : 0),
		"repeated READs of a region that has ended do not complete as they should");
	sides_end();
}

void endings_kill(struct process *asking, struct process *serving)
{
	uint32_t sent = between(1, DEPTH);
	uint32_t received = between(1, sent);

	sides_begin(asking, serving);
	for (uint32_t i = 0; i < received; i++) {
		struct recv_wqe *wqe = wq_at(&server.qp.rq, server.qp.rq.head++);

		*wqe = (struct recv_wqe){ i, 1, sizeof(uint64_t) };
		wqe->sge[0] = (struct ibv_sge){ sizeof(words.asker), sizeof(uint64_t), KEY };
	}
	sides_post(WQE_SEND, sent);
	/* Only the receiving half of a run: no consumer index or ACK is published. */
	local_poll(&serving->lane->local);
	require(side_successes(&server) == received, "the receives did not complete");
	process_kill(serving);
	side_run(&asker);

	uint32_t confirmed = side_successes(&asker);

	require(confirmed == received || asker.qp.route.link == LINK_EXACT,
		"%u messages were received before the peer died, but %u sends succeeded", received,
		confirmed);
	sides_end();
}
