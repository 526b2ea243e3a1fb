/*
 * The short ways for a small message on a ring (link/shm/small.h): one to send it, and one to
 * execute it. They decide no error. In any but the plainest case they change nothing and decline,
 * and the requester or the responder then deals with it.
 *
 * Whatever could stand in their way only has to call qp_close_fast_paths(). They work out afresh
 * whether they may open.
 */
#pragma once

#include "engine/state.h"

struct ring_producer;

/* Sets qp.fast_path_open to what the QP's state allows. */
void fast_path_reconsider(struct qp *qp);

/* Sends the next WQE of a QP whose `fast_path_open` is set. `consumer_index` goes with it. */
bool fast_path_send(struct qp *qp, struct ring_producer *ring, uint32_t consumer_index);

/* The engine's side of link_sink.small(). */
uint32_t fast_path_receive(struct engine *engine, struct ring_consumer *ring, uint32_t count,
			   uint32_t peer_lane_id);

/* The slow path of fast_path_promise(). */
void fast_path_publish_promise(struct qp *qp);

/* After a packet or a post: tells senders whether the QP's next message will surely complete. */
static inline void fast_path_promise(struct qp *qp)
{
	if (unlikely(qp->recv_alarm))
		fast_path_publish_promise(qp);
}
