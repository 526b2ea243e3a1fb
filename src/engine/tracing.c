/* Records the steps of a request: its post, its departure, its arrival and its completions. */
#include "engine/tracing.h"

/* Up to this many bytes, a receive completes as its packet arrives, and needs no time of its own.
 */
#define SHORT_RECEIVE 256

/* Never 0. Hosts of one network differ in these bits. */
static uint16_t short_address(const struct in6_addr *gid)
{
	uint16_t low = gid->s6_addr16[7];

	return low ? low : UINT16_MAX;
}

void trace_posts(struct qp *qp, uint64_t ticks, uint32_t small)
{
	/* The engine posts some requests itself, and may have completed those. */
	if (before(qp->traced, qp->sq.tail))
		qp->traced = qp->sq.tail;
	for (; qp->traced != qp->sq.head; qp->traced++) {
		const struct send_wqe *wqe = qp_wqe(qp, qp->traced);

		trace_add(TRACE_POST,
			  (struct trace_event){ .ticks = ticks,
						.subject = qp_number(qp),
						.number = qp->traced,
						.value = wqe->wr_id,
						.length = wqe->length,
						.detail = wqe->op | (uint32_t)wqe->flags
									    << TRACE_FLAGS_SHIFT });
	}
	for (; small; small--)
		trace_add(TRACE_DEPARTURE,
			  (struct trace_event){ .ticks = ticks,
						.subject = qp_number(qp),
						.number = qp->req.next - small,
						.value = trace_message_name(
							0, qp_number(qp), qp->req.psn - small + 1),
						.length = qp->dest_qp });
}

NOINLINE void tracing_departure(const struct qp *qp)
{
	const struct requester *req = &qp->req;

	if (req->psn != req->first_psn || req->psn != req->sent_psn)
		return;

	const struct wqe_datagram *datagram =
		qp->kind == QP_UD ? &qp_wqe(qp, req->next)->datagram : NULL;
	const struct route *route = datagram ? &datagram->route : &qp->route;

	trace_add(TRACE_DEPARTURE,
		  (struct trace_event){
			  .ticks = trace_ticks(),
			  .subject = qp_number(qp),
			  .number = req->next,
			  .value = trace_message_name(
				  link_is_local(route->link) ? 0 : short_address(&route->sgid),
				  qp_number(qp), req->end_psn),
			  .length = datagram ? datagram->qpn : qp->dest_qp });
}

NOINLINE void tracing_done(const struct qp *qp, uint32_t first, uint32_t count,
			   enum ibv_wc_status status)
{
	if (count)
		trace_add(TRACE_DONE, (struct trace_event){ .ticks = trace_now(),
							    .subject = qp_number(qp),
							    .number = first,
							    .length = count,
							    .detail = status });
}

NOINLINE void tracing_small_arrival(const struct qp *qp)
{
	trace_add(TRACE_ARRIVAL, (struct trace_event){ .ticks = trace_now(),
						       .subject = qp_number(qp),
						       .value = trace_message_name(
							       0, qp->dest_qp, qp->resp.psn + 1) });
}

NOINLINE void tracing_arrival(const struct qp *qp, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);
	const struct route *route = packet->route;

	if (!(traits & IS_LAST))
		return;

	uint32_t packets = qp->kind == QP_UD ? 1
					     : qp_packets(qp, traits & IS_READ ? packet->dma_length
									       : packet->length);
	uint16_t address = route && !link_is_local(route->link) ? short_address(&route->sgid) : 0;

	trace_add(TRACE_ARRIVAL,
		  (struct trace_event){ .ticks = trace_now(),
					.subject = qp_number(qp),
					.value = trace_message_name(
						address,
						qp->kind == QP_UD ? packet->src_qp : qp->dest_qp,
						packet->psn + packets) });
}

/* A message that is refused again leaves no event: its arrival, this thread's last, is undone. */
COLD void tracing_no_receive(const struct qp *qp, const struct packet *packet)
{
	struct trace_block *block = trace_thread.block;
	bool has_arrival = packet_traits(packet) & IS_LAST;
	uint32_t events = block ? load_relaxed(&block->count) : 0;

	if (!qp->resp.nak_sent)
		trace_mark(TRACE_NO_RECEIVE, .subject = qp_number(qp), .detail = has_arrival);
	else if (has_arrival && events && load_relaxed(&block->serial) == trace_thread.serial)
		store_relaxed(&block->count, events - 1);
}

NOINLINE void tracing_receive(const struct qp *qp, const struct cqe *cqe)
{
	/* A QP that ends flushes all its receives, which would only crowd the picture. */
	if (cqe->wc.status == IBV_WC_WR_FLUSH_ERR)
		return;

	bool is_prompt = !cqe->wc.status && cqe->wc.byte_len <= SHORT_RECEIVE && !qp_has_frames(qp);

	trace_add(TRACE_RECEIVE,
		  (struct trace_event){ .ticks = is_prompt ? trace_just_now() : trace_ticks(),
					.subject = qp_number(qp),
					.number = cqe->position,
					.value = cqe->wc.wr_id,
					.length = cqe->wc.byte_len,
					.detail = cqe->wc.status });
}
