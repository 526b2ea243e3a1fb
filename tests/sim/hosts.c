#include "hosts.h"

#include "connect.h"
#include "copies.h"
#include "endings.h"
#include "engine/fast_path.h"
#include "engine/inquiry.h"
#include "engine/late_acks.h"
#include "engine/qp.h"
#include "engine/transitions.h"
#include "holds.h"
#include "model.h"
#include "orders.h"
#include "sleepers.h"

#define RELIABLE_ONLY                                                                     \
	(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | \
	 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define CONNECTED_ONLY \
	(IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)

struct cluster cluster;
struct receive receives[MAX_RECEIVES];

static struct memory memories[MAX_HOSTS];

void end_modify(struct end *end, enum ibv_qp_state state, unsigned int mask)
{
	if (!is_reliable(end))
		mask &= ~RELIABLE_ONLY;
	mask &= is_datagram(end) ? ~CONNECTED_ONLY : ~IBV_QP_QKEY;
	mask |= IBV_QP_STATE;
	end->attr.qp_state = state;
	trace("QP %#x moves to %s", qp_number(&end->qp), qp_state_name(state));

	struct qp_standing standing = qp_standing(&end->qp);
	int err = qp_check_modify(&standing, &end->attr, mask);

	require_of(end, !err, "%s to %s: expected success, saw error %d",
		   qp_state_name(end->qp.state), qp_state_name(state), err);
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC && !end->qp.resources)
		qp_give_resources(&end->qp, end->few_resources, MIN_RESOURCES);
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC &&
	    end->attr.max_dest_rd_atomic > end->qp.resource_count)
		qp_give_resources(&end->qp, end->resources, MAX_RD_ATOMIC);
	end->host->engine->port.mtu = end->attr.path_mtu;
	if (cluster.in_memory)
		process_modify(&end->host->process, &end->qp, &end->attr, mask, end->route);
	else
		qp_modify(&end->qp, &end->attr, mask, &end->route);
}

void end_doorbell(struct end *end)
{
	const struct requester *req = &end->qp.req;
	bool paced = req->pacer.kbps && req->pacer.free_at > world.now;
	uint64_t bytes = req->bytes;

	if (cluster.in_memory)
		process_doorbell(&end->host->process, &end->qp);
	else
		engine_doorbell(&end->qp);
	require_of(end, !paced || req->bytes == bytes, "it sent before its rate limit allowed");
}

void end_wake(struct end *end)
{
	if (end->wake_at == NEVER)
		end->wake_at = world.now + any_scale(100, end->longest_pause);
}

static struct end *find_end(const struct host *host, uint32_t qpn)
{
	struct qp *qp = engine_find_qp(host->engine, qpn);

	return qp ? container_of(qp, struct end, qp) : NULL;
}

void host_poll(struct host *host)
{
	for (const struct cqe *cqe; (cqe = cq_peek(&host->cq));) {
		struct ibv_wc wc = cqe->wc;
		struct end *end = find_end(host, wc.qp_num);

		bool notified = host->notified[cqe - host->cqes];

		host->notified[cqe - host->cqes] = false;
		cq_pop(&host->cq, cqe);
		require(end, "a completion for QP %#x, which does not exist", wc.qp_num);
		model_completion(end, &wc, notified);
		end_wake(end);
		end_wake(end->peer);
	}
}

static bool take_for_qp(struct host *host, const struct packet *packet)
{
	if (qpn_index(packet->dest_qp) == ENDINGS_QP_INDEX)
		return engine_receive(host->engine, packet);

	struct end *end = packet->dest_qp == QPN_MULTICAST
				  ? &cluster.ends[packet->route->dgid.s6_addr[14]]
				  : find_end(host, packet->dest_qp);

	require(end, "a packet for QP %#x, which does not exist", packet->dest_qp);
	if (cluster.in_memory)
		trace("QP %#x gets %s, PSN %#x, %u bytes, syndrome %#x", packet->dest_qp,
		      packet_name(packet), packet->psn, packet->length, packet->syndrome);
	totals.ring_packets += cluster.in_memory;
	model_packet(end, packet);

	bool executed = engine_receive(host->engine, packet);

	end_wake(end);
	return executed;
}

static bool take_packet(struct link_sink *sink, const struct packet *packet)
{
	struct host *host = container_of(sink, struct host, sink);
	bool executed = false;

	if (packet->opcode == OPCODE_INQUIRY || packet->opcode == OPCODE_DAMAGED)
		return engine_receive(host->engine, packet);
	if (packet->dest_qp == QPN_MANAGEMENT)
		connect_receive(host, packet);
	else
		executed = take_for_qp(host, packet);
	host_poll(host);
	return executed;
}

static uint32_t take_small(struct link_sink *sink, struct ring_consumer *ring, uint32_t count,
			   uint32_t peer_lane_id)
{
	struct host *host = container_of(sink, struct host, sink);
	uint32_t first = ring->next;
	uint32_t taken = fast_path_receive(host->engine, ring, count, peer_lane_id);

	for (uint32_t at = first; at != first + taken; at++) {
		const struct ring_slot *slot = &ring->ring->slots[at % RING_SLOTS];
		uint32_t qpn = slot->dest_qp & QPN_MASK;

		trace("QP %#x gets a small packet, PSN %#x", qpn, slot->psn & PSN_MASK);
		if (qpn_index(qpn) == ENDINGS_QP_INDEX)
			continue;
		end_wake(find_end(host, qpn));
	}
	totals.small_packets += taken;
	host_poll(host);
	return taken;
}

static void take_delivery(struct link_sink *sink, uint32_t qpn, uint8_t epoch, uint32_t psn,
			  uint32_t length)
{
	engine_delivered(container_of(sink, struct host, sink)->engine, qpn, epoch, psn, length);
}

static void take_answer(struct link_sink *sink, uint32_t qpn, bool owing)
{
	inquiry_answered(container_of(sink, struct host, sink)->engine, qpn, owing);
}

static void resume(struct link_sink *sink, struct list *waiters)
{
	(void)sink;
	engine_resume(waiters);
}

static void check_fast_paths(const struct host *host)
{
	for_each_end(end) {
		const struct qp *qp = &end->qp;

		if (end->host == host && qp->resp.expected)
			require_of(
				end, qp_receives(qp) && !qp->resp.nak_sent && !qp->resp.reply_count,
				"its fast path is open to a packet that it must not simply take");
	}
}

/* If the process died now, its agent would send exactly the ACKs that are held back. */
static void check_owed_acks(const struct host *host)
{
	uint32_t left = host->engine->owed.used;

	for_each_end(end) {
		const struct qp *qp = &end->qp;
		struct owed_ack copy;
		struct packet ack;

		if (end->host != host || !qp->late.owed)
			continue;
		require_of(end,
			   owed_ack_read(&host->owed_acks[qp->late.place], &copy, &ack) &&
				   ack.dest_qp == qp->dest_qp &&
				   (ack.psn == ((qp->resp.psn - 1) & PSN_MASK) ||
				    ack.msn != (qp->resp.msn & PSN_MASK) || qp->resp.message),
			   "it holds an ACK back that its agent would not send");
		/* The ACK of a message that is still arriving will say as much. */
		require_of(end,
			   timer_going(&qp->late.timer) || qp->resp.ack_due || qp->resp.message,
			   "it holds an ACK back with no limit");
		left &= ~(1U << qp->late.place);
	}
	for (int place = 0; place < MAX_OWED_ACKS; place++)
		left |= (uint32_t)(host->owed_acks[place].sequence &&
				   !(host->engine->owed.used >> place & 1));
	require(!left, "an agent would send an ACK that nobody owes");
}

void hosts_run(void)
{
	for_each_host(host) {
		host->own_engine.now = host->cm.now = world.now;
		host_poll(host);
	}
	while (network_deliver() && !one_in(8))
		;
	network_resume();
	memory_run();
	for_each_host(host) {
		timers_run(&host->cm.timers, world.now);
		if (cluster.in_memory) {
			process_run(&host->process);
		} else {
			timers_run(&host->engine->timers, world.now);
			engine_transmit(host->engine);
			late_acks_flushed(host->engine);
			check_owed_acks(host);
		}
		check_fast_paths(host);
		host_poll(host);
	}
}

static nanos timers_next(const struct timers *timers)
{
	if (timers_due(timers, world.now))
		return world.now;
	return list_empty(&timers->running) ? NEVER : timers->next;
}

static nanos engine_next(const struct engine *engine)
{
	return engine_has_work(engine) ? world.now : timers_next(&engine->timers);
}

nanos hosts_next(void)
{
	nanos next = network_next();

	for_each_host(host) {
		/* A lane's work and timers are its progress thread's to remember. */
		nanos own = cluster.in_memory ? process_next(&host->process)
					      : engine_next(host->engine);

		if (cq_count(&host->cq))
			return world.now;
		next = MIN(next, own);
		next = MIN(next, timers_next(&host->cm.timers));
	}
	return next;
}

static bool has_late_work(const struct gates *gates)
{
	const struct hostile_engine *hostile = gates ? gates->hostile : NULL;

	return hostile && (hostile->completion_count || !list_empty(&hostile->stores));
}

bool hosts_quiet(void)
{
	for_each_host(host)
		if ((cluster.in_memory && process_has_unread(&host->process)) ||
		    has_late_work(host->engine->gates))
			return false;
	return network_next() == NEVER && !(cluster.in_memory && copies_are_late());
}

static void on_qp_event(struct qp *qp, enum ibv_event_type event)
{
	struct end *end = container_of(qp, struct end, qp);

	model_event(end, event);
	end_wake(end);
}

static void on_cq_event(struct cq *cq, enum cq_event event, struct wakeups *wakeups)
{
	(void)wakeups;
	require(event == CQ_EVENT_COMPLETION, "a CQ has overrun, though it is large enough");
	container_of(cq, struct host, cq)->notified[(cq->head - 1) % CQ_SIZE] = true;
	cq_arm(cq, CQ_ARMED_SOLICITED);
}

static void open_queue(struct work_queue *queue, char *entries, uint32_t stride)
{
	*queue = (struct work_queue){ .entries = entries,
				      .stride = stride,
				      .depth = MAX_DEPTH >> between(0, 5),
				      .max_sge = MAX_PIECES };
}

static void open_inbox(struct inbox *inbox, struct work_queue *queue)
{
	inbox->queue = queue;
	open_queue(queue, inbox->entries, RECV_STRIDE);
}

static void choose_liberties(struct host *host, uint8_t index)
{
	static struct hostile_engine engines[MAX_HOSTS];
	static struct gates gates[MAX_HOSTS];

	if (one_in(4))
		return;
	host->card.hostility.liberties = one_in(2) ? ALL_LIBERTIES : between(1, ALL_LIBERTIES);
	host->card.hostility.seed = random_bits();
	memset(&engines[index], 0, offsetof(struct hostile_engine, completions));
	host->engine->gates = &gates[index];
	gates_take_liberties(host->engine, &engines[index], &host->card);
}

static void open_host(struct host *host, uint8_t index)
{
	host->memory = &memories[index];
	memory_begin(host->memory);
	host->sink = (struct link_sink){ .packet = take_packet,
					 .small = take_small,
					 .delivered = take_delivery,
					 .resume = resume,
					 .answered = take_answer };
	network_plug(&host->port, index, &host->sink);
	if (cluster.in_memory) {
		process_start(&host->process, index, &host->sink);
		host->engine = &host->process.lane->engine;
	} else {
		host->engine = &host->own_engine;
		engine_init(host->engine, index + 1, &totals.counters);
		engine_set_link(host->engine, LINK_UDP, &host->port.link);
		host->engine->owed.places = host->owed_acks;
		host->engine->owed.allowed = !cluster.filtered;
	}
	if (cluster.hostile)
		choose_liberties(host, index);
	holds_equip(host);
	cq_init(&host->cq, host->cqes, CQ_SIZE - 1);
	host->cq.arm = CQ_ARMED_SOLICITED;
	host->cq.notify = on_cq_event;
	host->srq.pd = host->memory;
	open_inbox(&host->shared_inbox, &host->srq.queue);
}

static void choose_attributes(struct ibv_qp_attr *attr)
{
	attr->port_num = 1;
	attr->qp_access_flags = RKEY_RIGHTS;
	attr->qkey = between(1, INT32_MAX);
	attr->path_mtu = one_in(2) ? IBV_MTU_256 : between(IBV_MTU_256, IBV_MTU_4096);
	attr->rq_psn = one_in(3) ? between(0, PSN_MASK) : PSN_MASK - between(0, 100);
	attr->max_dest_rd_atomic = (uint8_t)any_scale(1, 24);
	attr->min_rnr_timer = (uint8_t)between(1, 16);
	attr->timeout = (uint8_t)between(10, MAX_TIMEOUT);
	attr->retry_cnt = (uint8_t)(one_in(6) ? between(0, 6) : 7);
	attr->rnr_retry = (uint8_t)(one_in(12) ? between(0, 6) : 7);
	attr->en_sqd_async_notify = 1;
}

static void open_end(struct end *end, enum qp_kind kind)
{
	struct host *host = end->host;
	uint8_t index = (uint8_t)(end - cluster.ends);

	end->route = (struct route){ .sgid = host->port.address,
				     .dgid = end->peer->host->port.address,
				     .hop_limit = 64,
				     .link = cluster.in_memory ? LINK_LOCAL : LINK_UDP };
	end->qp = (struct qp){ .who = { .table = &host->memory->keys, .pd = host->memory },
			       .kind = kind,
			       .send_cq = &host->cq.sink,
			       .recv_cq = &host->cq.sink,
			       .raise = on_qp_event };
	open_queue(&end->qp.sq, end->sends, SEND_STRIDE);
	if (one_in(3)) {
		end->inbox = &host->shared_inbox;
		end->qp.srq = &host->srq;
		end->qp.srq_copy = (struct recv_wqe *)end->srq_copy;
	} else {
		end->inbox = &end->own_inbox;
		open_inbox(end->inbox, &end->qp.rq);
	}
	qp_attach(host->engine, &end->qp, index);
	choose_attributes(&end->attr);
	end_modify(end, IBV_QPS_INIT,
		   IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY);
	if (kind == QP_UD) {
		end->membership.group = network_group(&host->port, index);
		end->membership.qp = &end->qp;
		list_append(&host->engine->attachments, &end->membership.node);
		if (cluster.in_memory)
			process_join(&host->process, &end->membership.group);
	}
}

static void open_pair(struct end *client, struct end *server)
{
	static const enum qp_kind kinds[] = { QP_RC, QP_RC, QP_RC, QP_RC, QP_UC, QP_UD };
	enum qp_kind kind = ANY_OF(kinds);
	uint32_t first = between(0, cluster.host_count - 1);
	uint32_t second = between(0, cluster.host_count - 2);

	client->host = &cluster.hosts[first];
	server->host = &cluster.hosts[second + (second >= first)];
	client->peer = server;
	server->peer = client;
	client->is_client = true;
	open_end(client, kind);
	open_end(server, kind);
}

void hosts_begin(void)
{
	memset(&cluster, 0, sizeof(cluster));
	cluster.host_count = between(2, MAX_HOSTS);
	cluster.end_count = 2 * between(2, MAX_ENDS / 2);
	cluster.max_send = (uint32_t)any_scale(300, 9000);
	cluster.chatty = one_in(4);
	cluster.in_memory = one_in(2);
	totals.seeds_in_memory += cluster.in_memory;
	cluster.hostile = one_in(4);
	totals.hostile_seeds += cluster.hostile;
	cluster.holding = one_in(3);
	cluster.filtered = one_in(5);
	totals.filtered_seeds += cluster.filtered;
	if (cluster.in_memory)
		machine_begin(cluster.hostile || cluster.filtered);
	for (uint32_t i = 0; i < cluster.host_count; i++)
		open_host(&cluster.hosts[i], (uint8_t)i);
	if (cluster.in_memory && !cluster.hostile)
		endings_reset(&cluster.hosts[0].process, &cluster.hosts[1].process);
	for (uint32_t i = 0; i < cluster.end_count; i += 2)
		open_pair(&cluster.ends[i], &cluster.ends[i + 1]);
}

void hosts_end(void)
{
	if (cluster.in_memory && !cluster.hostile) {
		orders_of_reads(&cluster.hosts[0].process, &cluster.hosts[1].process);
		orders_in_a_write(&cluster.hosts[0].process, &cluster.hosts[1].process);
		orders_at_an_end(&cluster.hosts[0].process, &cluster.hosts[1].process);
		sleepers_converse(&cluster.hosts[0].process, &cluster.hosts[1].process);
		endings_flush(&cluster.hosts[0].process, &cluster.hosts[1].process);
		endings_region(&cluster.hosts[0].process, &cluster.hosts[1].process);
		endings_kill(&cluster.hosts[0].process, &cluster.hosts[1].process);
	}
	for_each_end(end) {
		if (is_datagram(end))
			list_remove(&end->membership.node);
		qp_detach(&end->qp);
	}
	for_each_host(host) {
		const struct engine *engine = host->engine;

		require(!engine->senders_in_flight && !engine->paced_qps,
			"an engine without QPs counts %u in flight and %u paced",
			engine->senders_in_flight, engine->paced_qps);
		memory_check(host->memory);
		/* It is the simulator's, and not the lane's to free. */
		host->engine->gates = NULL;
	}
	if (cluster.in_memory)
		machine_end();
}
