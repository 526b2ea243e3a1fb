/* Builds the WQEs of mlx5dv_wr_*(). */
#include "mlx5/batch.h"

#include "mlx5/entry.h"
#include "mlx5/front.h"
#include "mlx5/vector.h"
#include "verbs/batch.h"
#include "verbs/send.h"

#define KEY_RIGHTS (IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS)

/* Under the batch's lock, but for what is fixed. */
struct direct_qp {
	struct mlx5dv_qp_ex dv;
	uint64_t ops;	 /* the DIRECT_OPS that it has */
	uint8_t setters; /* how many calls must still follow mlx5dv_wr_mkey_configure() */
};

_Static_assert(sizeof(struct direct_qp) <= sizeof(((struct verbs_qp *)NULL)->direct), "it fits");

#define direct_of(handle) container_of(handle, struct direct_qp, dv)

static struct verbs_qp *whole_of(struct mlx5dv_qp_ex *dv)
{
	return (void *)((char *)dv - offsetof(struct verbs_qp, direct));
}

#define fail_batch(qp, err, ...) batch_note(qp, deny_send(qp, err, __VA_ARGS__))

/* `needed` is the request's bit in send_ops_flags. Returns NULL once the batch has failed. */
static struct send_wqe *begin(struct mlx5dv_qp_ex *dv, enum wqe_op op, uint64_t needed)
{
	struct qp_object *qp = &whole_of(dv)->own;

	if (!(direct_of(dv)->ops & needed))
		fail_batch(qp, EOPNOTSUPP, "mlx5dv_create_qp() was not given send_ops_flags %#llx",
			   (unsigned long long)needed);
	return batch_begin(qp, op);
}

static void set_dc_addr_stream(struct mlx5dv_qp_ex *dv, struct ibv_ah *ah, uint32_t dctn,
			       uint64_t key, uint16_t stream)
{
	struct qp_object *qp = &whole_of(dv)->own;

	if (qp->kind != QP_DC_INITIATOR || !ah)
		fail_batch(qp, EINVAL,
			   "a DC address is for a DC initiator, and needs an address handle");

	struct send_wqe *wqe = batch_supply(qp, &batch_of(qp)->needs_address);
	const struct ah *own = to_ah(ah);

	if (!wqe || !own)
		return;
	if (wary() && object_check_alive(&own->object, "a send names it"))
		batch_note(qp, EINVAL);
	else
		*wq_dc_peer(&qp->engine.sq, wqe) =
			(struct dc_peer){ .route = own->route,
					  .key = key,
					  .qpn = dctn & QPN_MASK,
					  .static_kbps = own->static_kbps,
					  .stream = stream };
}

static void set_dc_addr(struct mlx5dv_qp_ex *dv, struct ibv_ah *ah, uint32_t dctn, uint64_t key)
{
	set_dc_addr_stream(dv, ah, dctn, key, 0);
}

static void begin_layout(struct mlx5dv_qp_ex *dv, const struct mlx5dv_mkey *mkey, uint8_t setters,
			 uint64_t needed)
{
	struct verbs_qp *whole = whole_of(dv);

	if (!(whole->ex.wr_flags & IBV_SEND_INLINE))
		fail_batch(&whole->own, EOPNOTSUPP, "a change of a key needs IBV_SEND_INLINE");

	struct send_wqe *wqe = begin(dv, WQE_LAYOUT, needed);

	if (!wqe)
		return;
	wqe->layout = (struct wqe_layout){ .key = mkey->lkey, .changes = LAYOUT_VALIDATE };
	direct_of(dv)->setters = setters;
	whole->batch.needs_data = setters;
}

static void mkey_configure(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey, uint8_t setters,
			   struct mlx5dv_mkey_conf_attr *attr)
{
	if (attr->comp_mask || attr->conf_flags & ~MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR)
		fail_batch(&whole_of(dv)->own, EOPNOTSUPP, "unknown conf_flags or comp_mask");
	begin_layout(dv, mkey, setters, MLX5DV_QP_EX_WITH_MKEY_CONFIGURE);
}

/* The request that a setter of these `changes` is for, or NULL. */
static struct send_wqe *take_setter(struct mlx5dv_qp_ex *dv, uint32_t changes)
{
	struct verbs_qp *whole = whole_of(dv);
	struct send_wqe *wqe = batch_supply(&whole->own, &whole->batch.needs_data);

	if (!wqe)
		return NULL;
	if (wqe->op != WQE_LAYOUT || wqe->layout.changes & changes) {
		fail_batch(&whole->own, EINVAL,
			   "a key's setter comes twice, or follows no mlx5dv_wr_mkey_configure()");
		return NULL;
	}
	wqe->layout.changes |= changes;
	whole->batch.needs_data = --direct_of(dv)->setters;
	return wqe;
}

static void set_access(struct mlx5dv_qp_ex *dv, uint32_t access)
{
	if (access & ~KEY_RIGHTS)
		fail_batch(&whole_of(dv)->own, EINVAL, "an indirect key has no access flags %#x",
			   access & ~KEY_RIGHTS);

	struct send_wqe *wqe = take_setter(dv, LAYOUT_ACCESS);

	if (wqe)
		wqe->layout.access = access;
}

/* The pieces take the room of inline data, and so does the `header` of interleaved ones. */
static struct send_wqe *take_pieces(struct mlx5dv_qp_ex *dv, uint32_t count, bool header)
{
	struct qp_object *qp = &whole_of(dv)->own;

	if ((count + header) * sizeof(struct key_piece) > qp->inline_room)
		fail_batch(qp, ENOMEM,
			   "a key's %u entries do not fit the QP's max_inline_data of %u", count,
			   qp->cap.max_inline_data);

	struct send_wqe *wqe = take_setter(dv, LAYOUT_PIECES | LAYOUT_LENGTH);

	if (wqe)
		wqe->layout.count = count;
	return wqe;
}

static void set_list(struct mlx5dv_qp_ex *dv, uint16_t count, const struct ibv_sge *list)
{
	struct send_wqe *wqe = take_pieces(dv, count, false);

	for (uint32_t i = 0; wqe && i < count; i++) {
		wqe_set_piece(wqe, i,
			      (struct key_piece){ .iova = list[i].addr,
						  .length = list[i].length,
						  .key = list[i].lkey });
		wqe->layout.length += list[i].length;
	}
}

static void set_interleaved(struct mlx5dv_qp_ex *dv, uint32_t rounds, uint16_t count,
			    const struct mlx5dv_mr_interleaved *list)
{
	struct send_wqe *wqe = take_pieces(dv, rounds ? count : 0, true);

	for (uint32_t i = 0; wqe && i < wqe->layout.count; i++) {
		uint64_t stride = (uint64_t)list[i].bytes_count + list[i].bytes_skip;

		if (stride > UINT16_MAX)
			fail_batch(&whole_of(dv)->own, EINVAL,
				   "bytes_count and bytes_skip of entry %u exceed 65535 together",
				   i);
		wqe_set_piece(wqe, i,
			      (struct key_piece){ .iova = list[i].addr,
						  .bytes = (uint16_t)list[i].bytes_count,
						  .stride = (uint16_t)stride,
						  .key = list[i].lkey });
		wqe->layout.rounds = rounds;
		wqe->layout.length += (uint64_t)list[i].bytes_count * rounds;
	}
}

static void mr_list(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey, uint32_t access,
		    uint16_t count, struct ibv_sge *list)
{
	begin_layout(dv, mkey, 2, MLX5DV_QP_EX_WITH_MR_LIST);
	set_access(dv, access);
	set_list(dv, count, list);
}

static void mr_interleaved(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey, uint32_t access,
			   uint32_t rounds, uint16_t count, struct mlx5dv_mr_interleaved *list)
{
	begin_layout(dv, mkey, 2, MLX5DV_QP_EX_WITH_MR_INTERLEAVED);
	set_access(dv, access);
	set_interleaved(dv, rounds, count, list);
}

static void set_signature(struct mlx5dv_qp_ex *dv, const struct mlx5dv_sig_block_attr *attr)
{
	(void)attr;
	fail_batch(&whole_of(dv)->own, EOPNOTSUPP, "signatures are not supported");
}

static void set_crypto(struct mlx5dv_qp_ex *dv, const struct mlx5dv_crypto_attr *attr)
{
	(void)attr;
	fail_batch(&whole_of(dv)->own, EOPNOTSUPP, "crypto is not supported");
}

static void copy(struct mlx5dv_qp_ex *dv, uint32_t to_key, uint64_t to, uint32_t from_key,
		 uint64_t from, size_t length)
{
	if (!length || length > MAX_LOCAL_COPY)
		fail_batch(&whole_of(dv)->own, EINVAL, "a copy has from 1 to %u bytes, and not %zu",
			   MAX_LOCAL_COPY, length);

	struct send_wqe *wqe = begin(dv, WQE_COPY, MLX5DV_QP_EX_WITH_MEMCPY);

	if (!wqe)
		return;
	wqe->length = (uint32_t)length;
	wqe->copy = (struct wqe_copy){ .from = { .addr = from, .lkey = from_key },
				       .to = { .addr = to, .lkey = to_key } };
}

/* As if the program had written it into the ring, but that its index is filled in for it. */
static void raw_wqe(struct mlx5dv_qp_ex *dv, const void *bytes)
{
	struct qp_object *qp = &whole_of(dv)->own;
	struct send_wqe *wqe = begin(dv, WQE_NOP, MLX5DV_QP_EX_WITH_RAW_WQE);
	struct detour detour = { .state = DETOUR_NONE };
	struct entry entry;

	if (!wqe)
		return;
	memcpy(entry.bytes, bytes, SEGMENT_BYTES);
	memcpy(entry.bytes, bytes, (size_t)entry_segments(&entry) * SEGMENT_BYTES);
	entry.counter = entry_index(&entry);
	entry_translate(ring_of_qp(qp), &entry, wqe, &detour);
	if (detour.state == DETOUR_NEEDED) {
		detour.state = route_learn(qp->object.context, &detour.attr, &detour.route)
				       ? DETOUR_FAILED
				       : DETOUR_FOUND;
		entry_translate(ring_of_qp(qp), &entry, wqe, &detour);
	}
	wqe->wr_id = whole_of(dv)->ex.wr_id;
	wqe->flags |= WQE_RAW;
}

EXPORT struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *qp)
{
	static const struct mlx5dv_qp_ex calls = { .wr_set_dc_addr = set_dc_addr,
						   .wr_mr_interleaved = mr_interleaved,
						   .wr_mr_list = mr_list,
						   .wr_mkey_configure = mkey_configure,
						   .wr_set_mkey_access_flags = set_access,
						   .wr_set_mkey_layout_list = set_list,
						   .wr_set_mkey_layout_interleaved =
							   set_interleaved,
						   .wr_set_mkey_sig_block = set_signature,
						   .wr_raw_wqe = raw_wqe,
						   .wr_set_dc_addr_stream = set_dc_addr_stream,
						   .wr_memcpy = copy,
						   .wr_set_mkey_crypto = set_crypto };

	/* Programs pass on the NULL that ibv_qp_to_qp_ex() gives for a DC target. */
	if (!qp || verb_result(direct_check(__func__, qp->qp_base.context)))
		return NULL;

	struct direct_qp *direct = (void *)container_of(qp, struct verbs_qp, ex)->direct;

	contexts_take_lock();
	if (!direct->dv.wr_set_dc_addr)
		direct->dv = calls;
	contexts_release_lock();
	return &direct->dv;
}

int direct_batch_start(struct ibv_qp *qp, uint64_t ops)
{
	struct mlx5dv_obj wanted = { .qp = { .in = qp,
					     .out = &(struct mlx5dv_qp){ .comp_mask = 0 } } };

	((struct direct_qp *)container_of(qp, struct verbs_qp, ibv)->direct)->ops = ops;
	/* With its ring, the QP gets WQEs that have room for any entry. */
	return ops & MLX5DV_QP_EX_WITH_RAW_WQE ? mlx5dv_init_obj(&wanted, MLX5DV_OBJ_QP) : 0;
}
