/* Checked messages over a connection of the connection manager's. */
#include "talk.h"

#include <poll.h>

#include "process/kit.h"

struct rdma_cm_id *make_endpoint(int port_number, int flags)
{
	struct ibv_qp_init_attr init = { .cap = { 2, 2, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id = NULL;
	char port[16];

	snprintf(port, sizeof(port), "%d", port_number);
	if (rdma_getaddrinfo(
		    "127.0.0.1", port,
		    &(struct rdma_addrinfo){ .ai_flags = flags, .ai_port_space = RDMA_PS_TCP },
		    &address))
		return NULL;
	if (rdma_create_ep(&id, address, NULL, &init))
		id = NULL;
	rdma_freeaddrinfo(address);
	return id;
}

/* Waits without limit, for a completion or for any event of the connection. */
static bool complete(struct talk *talk, struct ibv_cq *cq, struct ibv_wc *wc)
{
	struct pollfd ready[] = { { cq->channel->fd, POLLIN, 0 },
				  { talk->id->channel->fd, POLLIN, 0 } };
	void *context;

	wc->status = IBV_WC_GENERAL_ERR;
	while (!ibv_req_notify_cq(cq, 0) && !ibv_poll_cq(cq, 1, wc)) {
		if (poll(ready, 2, -1) > 0 && ready[1].revents)
			return false;
		if (ready[0].revents && !ibv_get_cq_event(cq->channel, &cq, &context))
			ibv_ack_cq_events(cq, 1);
	}
	return !wc->status;
}

static bool expect_message(struct talk *talk)
{
	return !rdma_post_recv(talk->id, NULL, talk->in, sizeof(talk->in), talk->mr);
}

static uint32_t length_of(uint32_t key)
{
	if (key % 7 == 0)
		return WORDS - key % 1000;
	return key % 3 ? key % 8 + 1 : key % 12000 + 1;
}

bool say(struct talk *talk, uint32_t key)
{
	struct ibv_wc wc;

	for (uint32_t i = 0; i < length_of(key); i++)
		talk->out[i] = key * 2654435761U + i;
	return !rdma_post_send(talk->id, NULL, talk->out, 4 * (size_t)length_of(key), talk->mr,
			       0) &&
	       complete(talk, talk->id->send_cq, &wc);
}

bool hear(struct talk *talk, uint32_t key)
{
	struct ibv_wc wc;

	if (!complete(talk, talk->id->recv_cq, &wc))
		return false;

	bool right = wc.byte_len == 4 * length_of(key);

	for (uint32_t i = 0; i < length_of(key); i++)
		right &= talk->in[i] == key * 2654435761U + i;
	require(right);
	return expect_message(talk);
}

static bool prepare(struct talk *talk)
{
	talk->mr = talk->id ? rdma_reg_msgs(talk->id, talk, sizeof(*talk)) : NULL;
	return talk->mr && expect_message(talk);
}

void hang_up(struct talk *talk)
{
	if (talk->mr)
		rdma_dereg_mr(talk->mr);
	if (talk->id)
		rdma_destroy_ep(talk->id);
}

bool call(struct talk *talk, int port)
{
	struct rdma_conn_param offer = { &talk->token, sizeof(talk->token), .retry_count = 7,
					 .rnr_retry_count = 7 };

	talk->id = make_endpoint(port, 0);
	return prepare(talk) && !rdma_connect(talk->id, &offer);
}

bool pick_up(struct talk *talk)
{
	memcpy(&talk->token, talk->id->event->param.conn.private_data, sizeof(talk->token));
	return prepare(talk) && !rdma_accept(talk->id, NULL);
}
