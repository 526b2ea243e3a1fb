#include "requests.h"

#include "model.h"

#define MAX_TRANSFER 80000
#define QKEY_FROM_QP 0x80000000U

/* The model's copies of the data, since the buffers are overwritten after use. */
static uint8_t copies[MEMORY_SIZE];
static uint32_t copied;

static uint8_t *new_copy(uint32_t length)
{
	require(length <= sizeof(copies) - copied, "the simulator is out of memory");
	copied += length;
	return copies + copied - length;
}

static const uint8_t *copy_of(const struct buffer *buffer)
{
	uint8_t *copy = new_copy(buffer->length);

	buffer_read(buffer, 0, copy, buffer->length);
	return copy;
}

/* Favours the edges of packets. The model tells unreliable messages apart by 8 bytes or more. */
static uint32_t any_length(const struct end *end, const struct request *request, uint32_t longest)
{
	uint32_t shortest = !is_reliable(end) ? 8 : request->flaw != FLAW_NONE;
	uint32_t length = one_in(16) ? 0 : (uint32_t)any_scale(4, longest);

	if (one_in(4)) {
		length = qp_mtu(&end->qp) * between(1, 4);
		length += between(0, 2) - 1;
	}
	if (cluster.chatty && !one_in(8))
		length = between(1, 34);
	return CLAMP(length, shortest, longest);
}

static void give_local(struct end *end, struct request *request, uint32_t access)
{
	uint32_t pieces =
		cluster.chatty || one_in(2) ? 1 : between(request->length > 0, MAX_PIECES);

	request->local = buffer_new(end->host->memory, request->length, pieces, access);
}

static void give_source(struct end *end, struct request *request)
{
	give_local(end, request, 0);
	request->data = copy_of(&request->local);
}

static void aim(struct send_wqe *wqe, const struct buffer *target)
{
	wqe->remote.va = target->sge[0].addr;
	wqe->remote.rkey = target->sge[0].lkey;
}

static void make_send(struct end *end, struct request *request)
{
	uint32_t longest = MIN(cluster.max_send, is_datagram(end) ? qp_mtu(&end->qp) : UINT32_MAX);

	request->op = one_in(2) ? WQE_SEND : WQE_SEND_IMM;
	if (request->flaw == FLAW_OVERFLOW)
		request->length = cluster.max_send + GRH_SIZE + (uint32_t)any_scale(1, 1000);
	else if (request->flaw == FLAW_OVER_MTU)
		request->length = qp_mtu(&end->qp) + 1;
	else
		request->length = any_length(end, request, longest);
	give_source(end, request);
}

static void make_datagram(struct end *end, struct request *request, struct send_wqe *wqe)
{
	const struct end *peer = end->peer;

	make_send(end, request);
	wqe->datagram = (struct wqe_datagram){ .route = end->route,
					       .qpn = qp_number(&peer->qp),
					       .qkey = peer->attr.qkey };
	if (request->flaw == FLAW_QKEY)
		wqe->datagram.qkey |= QKEY_FROM_QP;
	if (one_in(4)) {
		wqe->datagram.route.dgid = peer->membership.group;
		wqe->datagram.qpn = QPN_MULTICAST;
		if (cluster.in_memory)
			wqe->datagram.route.link = LINK_MULTICAST;
	}
}

/* A READ or a WRITE of all of `remote`. */
static void transfer_remote(struct end *end, struct request *request)
{
	request->length = request->remote.length;
	if (request->op == WQE_READ) {
		give_local(end, request, IBV_ACCESS_LOCAL_WRITE);
		request->data = copy_of(&request->remote);
	} else {
		give_source(end, request);
	}
}

static enum wqe_op any_transfer(const struct end *end)
{
	if (is_reliable(end) && one_in(cluster.chatty ? 16 : 2))
		return WQE_READ;
	return one_in(3) ? WQE_WRITE_IMM : WQE_WRITE;
}

static void make_transfer(struct end *end, struct request *request, struct send_wqe *wqe)
{
	uint32_t length = any_length(end, request, one_in(8) ? MAX_TRANSFER : 8000);

	request->op = any_transfer(end);
	request->remote = buffer_new(end->peer->host->memory, length, 1,
				     request->op == WQE_READ ? IBV_ACCESS_REMOTE_READ
							     : IBV_ACCESS_REMOTE_WRITE);
	transfer_remote(end, request);
	aim(wqe, &request->remote);
}

static void choose_operands(const struct end *end, struct request *request, struct send_wqe *wqe)
{
	static const enum wqe_op ops[] = { WQE_FETCH_ADD, WQE_FETCH_ADD, WQE_COMPARE_SWAP,
					   WQE_COMPARE_SWAP, WQE_ATOMIC_WRITE };
	struct wqe_remote *remote = &wqe->remote;

	request->op = ANY_OF(ops);
	request->length = sizeof(uint64_t);
	remote->swap_add = random_bits();
	remote->compare = end->word_posted;
	if (one_in(3))
		remote->compare ^= 1ULL << between(0, 63);
	if (request->op != WQE_ATOMIC_WRITE && one_in(2)) {
		wqe->flags |= WQE_MASKED;
		remote->swap_mask = random_bits();
		remote->compare_mask = random_bits();
	}
}

/* The requests on a word run in order, so the model knows each one's result as it is posted. */
static void make_word_request(struct end *end, struct request *request, struct send_wqe *wqe)
{
	if (one_in(10)) {
		request->op = WQE_FLUSH;
		request->imm = between(FETH_GLOBAL, FETH_PLACEMENTS);
		request->imm |= one_in(2) ? FETH_WHOLE_REGION : 0;
		wqe->remote.swap_add = sizeof(uint64_t);
		aim(wqe, &end->word);
		return;
	}
	request->on_word = true;
	request->data = memcpy(new_copy(sizeof(uint64_t)), &end->word_posted, sizeof(uint64_t));
	choose_operands(end, request, wqe);
	if (one_in(4)) {
		request->op = WQE_READ;
		wqe->flags = 0;
	} else {
		/* Without the fence, a READ that is sent again could see this change. */
		wqe->flags |= end->word_being_read ? WQE_FENCE : 0;
		end->word_posted = model_atomic(end->word_posted, request->op, wqe);
	}
	end->word_being_read = request->op == WQE_READ;
	request->word_after = end->word_posted;
	if (request->op != WQE_ATOMIC_WRITE)
		give_local(end, request, IBV_ACCESS_LOCAL_WRITE);
	aim(wqe, &end->word);
}

static void make_bad_atomic(struct end *end, struct request *request, struct send_wqe *wqe)
{
	bool misaligned = request->flaw == FLAW_MISALIGNED;

	choose_operands(end, request, wqe);
	request->remote =
		buffer_new(end->peer->host->memory, misaligned ? 24 : 8, 1, REMOTE_RIGHTS);
	if (request->op != WQE_ATOMIC_WRITE)
		give_local(end, request, IBV_ACCESS_LOCAL_WRITE);
	aim(wqe, &request->remote);
	if (misaligned)
		wqe->remote.va = align_up(wqe->remote.va, 8) + between(1, 7);
}

static void list_pages(struct grant *grant, struct wqe_bind *bind)
{
	uint64_t page_size = 1 << GRANT_PAGE_SHIFT;
	uint64_t start = buffer_region(&grant->buffer, 0)->base;

	for (uint64_t page = start & -page_size; page < start + bind->length; page += page_size)
		grant->pages[bind->page_count++] = page;
	bind->pages = grant->pages;
	bind->page_shift = GRANT_PAGE_SHIFT;
}

static void make_grant(struct end *end, struct request *request, struct send_wqe *wqe)
{
	struct grant *grant = &end->grant;
	uint8_t kind = grant->region->kind;
	uint32_t length = (uint32_t)any_scale(8, (GRANT_PAGES - 1) << GRANT_PAGE_SHIFT);
	bool zero_based = kind == REGION_WINDOW_2 && one_in(2);

	grant->buffer = buffer_new(end->host->memory, length, 1,
				   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	grant->key = ibv_inc_rkey(grant->key);
	grant->iova = zero_based ? 0 : grant->buffer.sge[0].addr;
	grant->state = GRANT_BINDING;
	request->op = kind == REGION_FAST ? WQE_REGISTER : WQE_BIND;
	request->on_grant = true;
	wqe->bind = (struct wqe_bind){
		.key = grant->key,
		.region_key = grant->buffer.sge[0].lkey,
		.access = REMOTE_RIGHTS | (zero_based ? IBV_ACCESS_ZERO_BASED : 0),
		.iova = grant->buffer.sge[0].addr,
		.length = length,
		.window_type = kind,
	};
	if (kind == REGION_FAST)
		list_pages(grant, &wqe->bind);
}

static void make_bad_grant(struct end *end, struct request *request, struct send_wqe *wqe)
{
	make_grant(end, request, wqe);

	struct region *parent = buffer_region(&end->grant.buffer, 0);
	uint32_t way = between(0, 4);

	if (way == 0)
		wqe->bind.key = parent->key;
	else if (request->op == WQE_REGISTER && way <= 2)
		wqe->bind.page_count = GRANT_PAGES + 1;
	else if (request->op == WQE_REGISTER)
		end->grant.pages[0] += 8;
	else if (way == 1)
		wqe->bind.length++;
	else if (way == 2)
		wqe->bind.region_key ^= 1;
	else
		parent->access &= way == 3 ? ~IBV_ACCESS_MW_BIND : ~IBV_ACCESS_LOCAL_WRITE;
}

static void use_grant(struct end *end, struct request *request, struct send_wqe *wqe)
{
	const struct grant *grant = &end->peer->grant;

	request->op = any_transfer(end);
	request->remote = grant->buffer;
	transfer_remote(end, request);
	wqe->remote.va = grant->iova;
	wqe->remote.rkey = grant->key;
}

/* Takes the end's own grant or its peer's one step on. Returns false if neither is ready. */
static bool make_grant_request(struct end *end, struct request *request, struct send_wqe *wqe)
{
	struct grant *own = &end->grant;
	struct grant *peers = &end->peer->grant;

	if (peers->state == GRANT_BOUND) {
		use_grant(end, request, wqe);
		peers->state = GRANT_IN_USE;
	} else if (peers->state == GRANT_USED && peers->region->kind != REGION_WINDOW_1) {
		make_send(end, request);
		request->op = WQE_SEND_INV;
		request->imm = peers->key;
		peers->state = GRANT_REVOKING;
	} else if (own->state == GRANT_USED) {
		request->op = own->region->kind == REGION_WINDOW_1 ? WQE_BIND : WQE_INVALIDATE;
		request->imm = own->key;
		wqe->bind = (struct wqe_bind){ .key = own->key, .window_type = REGION_WINDOW_1 };
		own->state = GRANT_REVOKING;
	} else if (own->state == GRANT_FREE && !end->peer->blocked) {
		make_grant(end, request, wqe);
	} else {
		return false;
	}
	request->on_grant = true;
	return true;
}

static enum flaw any_flaw(const struct end *end)
{
	static const enum flaw datagram[] = { FLAW_LKEY, FLAW_OVER_MTU, FLAW_QKEY };
	static const enum flaw unreliable[] = { FLAW_LKEY, FLAW_RKEY, FLAW_RANGE, FLAW_RIGHT };
	static const enum flaw reliable[] = { FLAW_LKEY,       FLAW_RKEY,    FLAW_RANGE,
					      FLAW_RANGE,      FLAW_RIGHT,   FLAW_DOMAIN,
					      FLAW_MISALIGNED, FLAW_OVERFLOW };

	if (!is_reliable(end))
		return is_datagram(end) ? ANY_OF(datagram) : ANY_OF(unreliable);
	if (end->peer->grant.state == GRANT_FREE && end->peer->grant.buffer.count)
		return FLAW_REVOKED;
	if (end->grant.state == GRANT_FREE && !end->peer->blocked && one_in(4))
		return FLAW_BIND;
	return ANY_OF(reliable);
}

static void spoil_target(const struct request *request, struct send_wqe *wqe)
{
	struct region *region = buffer_region(&request->remote, 0);
	bool atomic = request->op >= WQE_COMPARE_SWAP;
	uint64_t step = atomic ? 8 : 1;

	if (request->flaw == FLAW_RKEY)
		wqe->remote.rkey ^= one_in(2) ? 1U << between(0, 7) : 1U << 31;
	else if (request->flaw == FLAW_RANGE)
		wqe->remote.va += one_in(4) ? -step : step;
	else if (request->flaw == FLAW_DOMAIN)
		region->pd = NULL;
	else if (request->flaw == FLAW_RIGHT &&
		 wqe_is_atomic(&(struct send_wqe){ .op = request->op }))
		region->access &= ~IBV_ACCESS_REMOTE_ATOMIC;
	else if (request->flaw == FLAW_RIGHT)
		region->access =
			REMOTE_RIGHTS & ~(request->op == WQE_READ ? IBV_ACCESS_REMOTE_READ
								  : IBV_ACCESS_REMOTE_WRITE);
}

static void make_connected(struct end *end, struct request *request, struct send_wqe *wqe)
{
	bool reliable = is_reliable(end);

	switch (request->flaw) {
	case FLAW_NONE:
		reliable &= !cluster.chatty || one_in(8);
		if (reliable && one_in(4) && make_grant_request(end, request, wqe))
			break;
		if (reliable && one_in(3)) {
			make_word_request(end, request, wqe);
			break;
		}
		/* fallthrough */
	case FLAW_LKEY:
		if (one_in(3))
			make_send(end, request);
		else
			make_transfer(end, request, wqe);
		break;
	case FLAW_OVERFLOW:
		make_send(end, request);
		break;
	case FLAW_BIND:
		make_bad_grant(end, request, wqe);
		break;
	case FLAW_REVOKED:
		use_grant(end, request, wqe);
		break;
	default:
		if (request->flaw == FLAW_MISALIGNED || (reliable && one_in(4)))
			make_bad_atomic(end, request, wqe);
		else
			make_transfer(end, request, wqe);
		spoil_target(request, wqe);
	}
}

static void set_local(const struct request *request, struct send_wqe *wqe)
{
	const struct buffer *local = &request->local;

	if (request->op <= WQE_WRITE_IMM && request->length <= INLINE_SIZE &&
	    request->flaw != FLAW_LKEY && one_in(2)) {
		wqe->flags |= WQE_INLINE;
		memcpy(wqe->sge, request->data, request->length);
		return;
	}
	wqe->num_sge = (uint8_t)local->count;
	memcpy(wqe->sge, local->sge, sizeof(local->sge));
	if (request->flaw != FLAW_LKEY)
		return;

	struct ibv_sge *last = &wqe->sge[local->count - 1];

	while (!last->length)
		last--;
	/* A READ would fill what lies within the region, one byte off. */
	if (request->op == WQE_READ || one_in(2))
		last->lkey ^= 1;
	else
		last->addr++;
}

void request_invent(struct end *end, struct send_wqe *wqe)
{
	struct request *request = &end->requests[end->posted];

	*wqe = (struct send_wqe){ .wr_id = end->posted };
	request->imm = (uint32_t)random_bits();
	if (end->posted == end->flaw_at)
		request->flaw = any_flaw(end);
	if (is_datagram(end))
		make_datagram(end, request, wqe);
	else
		make_connected(end, request, wqe);
	/* An unreliable message would be lost where its receiver has to wait. */
	if (!request->flaw)
		buffer_slow_down(&request->local);
	if (!request->flaw && is_reliable(end))
		buffer_slow_down(&request->remote);
	set_local(request, wqe);
	wqe->op = request->op;
	wqe->length = request->length;
	wqe->imm = request->imm;
	wqe->flags |= one_in(10) ? WQE_FENCE : 0;
	wqe->flags |= one_in(4) ? WQE_SOLICITED : 0;
	request->fenced = wqe->flags & WQE_FENCE;
	request->solicited = wqe->flags & WQE_SOLICITED;

	/* Only a completion frees the queue, and shows that the last request is done. */
	request->signalled = !one_in(3) || request->on_grant || end->posted + 1 == end->planned ||
			     !wq_reserve(&end->qp.sq, end->qp.sq.head + 1);
	wqe->flags |= request->signalled ? WQE_SIGNALLED : 0;
	model_posted(end, request);
}

void receive_invent(struct end *end, struct recv_wqe *wqe)
{
	require(cluster.receive_count < MAX_RECEIVES, "the simulator is out of receives");

	struct receive *receive = &receives[cluster.receive_count];
	bool is_own_rc = is_reliable(end) && !end->qp.srq;
	uint32_t length = cluster.max_send + (is_own_rc && one_in(2) ? 0 : GRH_SIZE);

	*receive = (struct receive){ .inbox = end->inbox,
				     .number = end->inbox->posted++,
				     .bad_key = is_own_rc && one_in(300) };
	receive->buffer = buffer_new(end->host->memory, length, between(1, MAX_PIECES),
				     receive->bad_key ? 0 : IBV_ACCESS_LOCAL_WRITE);
	if (is_own_rc)
		buffer_slow_down(&receive->buffer);
	*wqe = (struct recv_wqe){ .wr_id = RECEIVE_ID + cluster.receive_count++,
				  .num_sge = receive->buffer.count,
				  .length = length };
	memcpy(wqe->sge, receive->buffer.sge, sizeof(receive->buffer.sge));
}

void requests_begin(void)
{
	static const enum region_kind kinds[] = { REGION_WINDOW_1, REGION_WINDOW_2, REGION_WINDOW_2,
						  REGION_FAST };
	static uint64_t page_tables[MAX_ENDS][GRANT_PAGES];

	copied = 0;
	for_each_end(end) {
		struct region *region = region_new(end->host->memory, ANY_OF(kinds));

		region->pages = page_tables[end - cluster.ends];
		region->max_pages = GRANT_PAGES;
		end->grant = (struct grant){ .region = region, .key = region->key };
		end->word = buffer_new(end->peer->host->memory, sizeof(uint64_t), 1, RKEY_RIGHTS);
		buffer_slow_down(&end->word);
		buffer_read(&end->word, 0, &end->word_posted, sizeof(uint64_t));
		end->word_completed = end->word_posted;
	}
}
