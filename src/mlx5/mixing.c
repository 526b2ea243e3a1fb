/* Wraps the verbs that post, so that a context without rings pays nothing for them. */
#include "mlx5/mixing.h"

#include "mlx5/ring_qp.h"
#include "verbs/handles.h"

/* What is wrapped. The settings choose those functions, so all contexts have the same. Atomic. */
static struct {
	int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
	int (*post_recv)(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
	int (*bind_mw)(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
	void (*wr_start)(struct ibv_qp_ex *qp);
	int (*wr_complete)(struct ibv_qp_ex *qp);
	void (*wr_abort)(struct ibv_qp_ex *qp);
} inner;

/* The ring to give to end(), or NULL. */
static struct ring_qp *begin(struct ibv_qp *qp)
{
	struct ring_qp *ring = reentered() ? NULL : ring_of_qp(to_qp(qp));

	return ring && ring_qp_begin_verb(ring) ? ring : NULL;
}

static int end(struct ring_qp *ring, int result)
{
	if (ring)
		ring_qp_end_verb(ring);
	return result;
}

/* Entries that wait in the ring for room would be overtaken, and lose their place in it. */
static int check_room(const struct ring_qp *ring)
{
	struct record record;

	if (!ring || !record_peek(ring->record, &record) ||
	    load_relaxed(&ring->qp->engine.state) < IBV_QPS_RTS ||
	    (uint16_t)record.words[MLX5_SND_DBR] == load_relaxed(&ring->sends_taken))
		return 0;
	return refuse(ENOMEM, "QP %#x: post_send refused: the program's own entries fill the queue",
		      ring->qp->object.number);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct ring_qp *ring = begin(qp);
	int err = check_room(ring);

	if (err)
		*bad_wr = wr;
	return end(ring, err ?: load_relaxed(&inner.post_send)(qp, wr, bad_wr));
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct ring_qp *ring = begin(qp);

	return end(ring, load_relaxed(&inner.post_recv)(qp, wr, bad_wr));
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ring_qp *ring = begin(qp);

	return end(ring,
		   verb_result(check_room(ring)) ?: load_relaxed(&inner.bind_mw)(qp, mw, bind));
}

static void wr_start(struct ibv_qp_ex *qp)
{
	int err = check_room(begin(&qp->qp_base));
	struct batch *batch = batch_of(to_qp(&qp->qp_base));

	load_relaxed (&inner.wr_start)(qp);
	if (!batch->err)
		batch->err = err;
}

/* The ring, if wr_start() has begun a verb on it. */
static struct ring_qp *batch_ring(struct ibv_qp_ex *qp)
{
	struct ring_qp *ring = reentered() ? NULL : ring_of_qp(to_qp(&qp->qp_base));

	return ring && batch_is_open_here(&ring->posting) ? ring : NULL;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	struct ring_qp *ring = batch_ring(qp);

	return end(ring, load_relaxed(&inner.wr_complete)(qp));
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	load_relaxed (&inner.wr_abort)(qp);
	end(batch_ring(qp), 0);
}

#define WRAP(table, name)                                          \
	({                                                         \
		if ((table)->name != (name)) {                     \
			store_relaxed(&inner.name, (table)->name); \
			store_release(&(table)->name, name);       \
		}                                                  \
	})

void mixing_start(struct ibv_qp *qp)
{
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);

	contexts_take_lock();
	WRAP(&qp->context->ops, post_send);
	WRAP(&qp->context->ops, post_recv);
	WRAP(&qp->context->ops, bind_mw);
	if (ex) {
		WRAP(ex, wr_start);
		WRAP(ex, wr_complete);
		WRAP(ex, wr_abort);
	}
	contexts_release_lock();
}
