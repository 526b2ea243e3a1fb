/* Indirection tables, and the QPs that spread frames by them. */
#include "verbs/rss.h"

#include <stdlib.h>

#include "verbs/limits.h"
#include "verbs/ops.h"
#include "verbs/qp.h"

#define NEEDED_MASK (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)

struct table {
	struct ibv_rwq_ind_table ibv;
	struct object object;
	uint32_t size;
	struct qp *queues[]; /* of the kind QP_WORK_QUEUE */
};

#define to_table(handle) container_of(handle, struct table, ibv)

static int destroy_object(struct object *object)
{
	struct table *table = container_of(object, struct table, object);
	int err = object_check_unused(object);

	if (err)
		return err;
	for (uint32_t i = 0; i < table->size; i++)
		object_release(
			&container_of(table->queues[i], struct verbs_wq, inner.engine)->object);
	object_free(object);
	return 0;
}

static int check_table(const struct ibv_context *context,
		       const struct ibv_rwq_ind_table_init_attr *attr)
{
	const char *verb = "create_rwq_ind_table";
	uint64_t size = 1ULL << MIN(attr->log_ind_tbl_size, 63);
	int err = check_raw_qps(verb) ?: check_feature(verb, "RSS", LIMIT_RSS_TABLE);

	if (!err && attr->comp_mask)
		err = refuse(EOPNOTSUPP, "%s refused: unknown comp_mask", verb);
	if (!err)
		err = check_limit(verb, "the size", size, LIMIT_RSS_TABLE);
	for (uint32_t i = 0; !err && i < size; i++)
		if (!attr->ind_tbl || !attr->ind_tbl[i] || attr->ind_tbl[i]->context != context)
			err = refuse(EINVAL, "%s refused: entry %u is no work queue of its context",
				     verb, i);
	return err;
}

static struct ibv_rwq_ind_table *create_table(struct ibv_context *context,
					      struct ibv_rwq_ind_table_init_attr *attr)
{
	if (verb_result(check_table(context, attr)))
		return NULL;

	uint32_t size = 1U << attr->log_ind_tbl_size;
	struct table *table =
		object_new(context, OBJECT_RSS_TABLE, sizeof(*table) + size * sizeof(struct qp *),
			   offsetof(struct table, object), destroy_object);

	if (!table)
		return NULL;
	table->ibv.context = context;
	table->ibv.ind_tbl_num = table->ibv.ind_tbl_handle = (int)object_handle();
	table->size = size;
	for (uint32_t i = 0; i < size; i++) {
		table->queues[i] = &to_wq(attr->ind_tbl[i])->inner.engine;
		object_use(&to_wq(attr->ind_tbl[i])->object);
	}
	return &table->ibv;
}

static int destroy_table(struct ibv_rwq_ind_table *table)
{
	return verb_result(object_destroy(&to_table(table)->object));
}

static int check_hash(const struct ibv_rx_hash_conf *hash)
{
	uint64_t fields = hash->rx_hash_fields_mask;

	if (hash->rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ || fields & ~(uint64_t)RSS_FIELDS)
		return refuse(
			EOPNOTSUPP,
			"create_qp refused: RSS has only the Toeplitz hash, of the outer addresses and ports");
	if (hash->rx_hash_key_len != RSS_KEY_SIZE || !hash->rx_hash_key)
		return refuse(EINVAL, "create_qp refused: an RSS key has %d bytes", RSS_KEY_SIZE);
	if ((fields & RSS_IPV4 && fields & RSS_IPV6) || (fields & RSS_TCP && fields & RSS_UDP))
		return mistake(
			EINVAL,
			"create_qp: an RSS QP hashes both IPv4 and IPv6, or both TCP and UDP");
	return 0;
}

static int check_qp(const struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	int err = check_raw_qps("create_qp");

	if (err)
		return err;
	if (attr->qp_type != IBV_QPT_RAW_PACKET ||
	    attr->comp_mask & ~(NEEDED_MASK | IBV_QP_INIT_ATTR_CREATE_FLAGS) ||
	    (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags))
		return refuse(
			EOPNOTSUPP,
			"create_qp refused: RSS is for a raw packet QP without other options");
	if (~attr->comp_mask & NEEDED_MASK || !attr->pd || attr->pd->context != context ||
	    !attr->rwq_ind_tbl || attr->rwq_ind_tbl->context != context)
		return refuse(
			EINVAL,
			"create_qp refused: an RSS QP needs a hash, and a PD and a table of its context");
	if (attr->send_cq || attr->recv_cq || attr->srq || attr->cap.max_send_wr ||
	    attr->cap.max_recv_wr)
		return refuse(EINVAL,
			      "create_qp refused: an RSS QP has no queues and no CQs of its own");
	return check_hash(&attr->rx_hash_conf);
}

struct ibv_qp *rss_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_init_attr_ex bare = { attr->qp_context, .qp_type = IBV_QPT_RAW_PACKET,
					    .pd = attr->pd };
	int err = check_qp(context, attr);
	struct rss *rss = err ? null_with(err) : malloc(sizeof(*rss));
	struct verbs_qp *qp = rss ? qp_new(context, &bare, QP_RSS) : NULL;

	if (!qp) {
		free(rss);
		return NULL;
	}

	struct table *table = to_table(attr->rwq_ind_tbl);

	*rss = (struct rss){ .fields = (uint32_t)attr->rx_hash_conf.rx_hash_fields_mask,
			     table->size,
			     table->queues };
	memcpy(rss->secret, attr->rx_hash_conf.rx_hash_key, RSS_KEY_SIZE);
	qp->engine.rss = qp->rss = rss;
	qp->rss_table = &table->object;
	object_use(qp->rss_table);
	object_publish(&qp->object);
	return &qp->ibv;
}

void rss_release(struct verbs_qp *qp)
{
	free(qp->rss);
	object_release(qp->rss_table);
}

void rss_set_ops(struct verbs_context *verbs)
{
	verbs->create_rwq_ind_table = create_table;
	verbs->destroy_rwq_ind_table = destroy_table;
}
