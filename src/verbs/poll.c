/* Polling and arming CQs. A poll that finds nothing runs the engines that could bring something. */
#include <infiniband/urnicdv.h>

#include "check/completions.h"
#include "check/timing.h"
#include "check/watch/watch.h"
#include "objects/channel.h"
#include "objects/providers/provider.h"
#include "verbs/ops.h"
#include "verbs/poll_checks.h"

/* A CQ that never runs dry must not keep its lanes from running. */
#define FULL_POLLS_PER_RUN 8

/* Returns 0 if there may be something to pop; else ENOENT or an error. */
static inline int begin_poll(struct cq_object *cq)
{
	int err = reentered() ? EDEADLK : injected_failure(TARGET_POLL_CQ);

	if (err)
		return err;
	if (unlikely(checking)) {
		watch_before_poll();
		store_relaxed(&cq->armed_late, false);
	}
	if (cq_count(&cq->ring)) {
		uint32_t full_polls = load_relaxed(&cq->full_polls) + 1;

		store_relaxed(&cq->full_polls, full_polls);
		if (full_polls % FULL_POLLS_PER_RUN == 0)
			card_poll(load_relaxed(&cq->lanes), false);
		return 0;
	}
	card_poll(load_relaxed(&cq->lanes), true);
	if (cq_count(&cq->ring))
		return 0;
	return unlikely(load_relaxed(&cq->ring.overrun)) ? EOVERFLOW : ENOENT;
}

/* Returns whether it took the pop lock. An engine may move the entries while some are withdrawn. */
static inline bool begin_popping(struct cq_object *cq)
{
	bool locks = !cq->single_threaded || unlikely(load_acquire(&cq->ring.withdrawn));

	if (locks)
		lock_take(&cq->ring.pop_lock, RANK_CQ_POP);
	return locks;
}

static inline void end_popping(struct cq_object *cq, bool locked)
{
	/* What the poster did comes before what the poller does next. */
	if (unlikely(locks_observed)) {
		observe_taken(&cq->ring.push_lock);
		observe_release(&cq->ring.push_lock);
	}
	if (locked)
		lock_release(&cq->ring.pop_lock, RANK_CQ_POP);
}

static inline int poll_some(struct cq_object *cq, int num_entries, struct ibv_wc *wc, bool careful)
{
	int err = begin_poll(cq);
	int count = 0;

	if (err)
		return err == ENOENT ? 0 : -err;

	bool locked = begin_popping(cq);

	for (const struct cqe *cqe; count < num_entries && (cqe = cq_peek(&cq->ring)); count++) {
		if (careful)
			completion_show(&wc[count], &cqe->wc);
		else
			wc[count] = cqe->wc;
		if (careful && watching)
			watch_completion(cqe);
		cq_pop(&cq->ring, cqe);
	}
	end_popping(cq, locked);
	return count;
}

static int poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	return poll_some(&container_of(cq, struct verbs_cq, ibv)->own, num_entries, wc, false);
}

/* Serves --strict, --check, --card and the watch. */
static int poll_cq_carefully(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	int err =
		wary() ? poll_check_no_batch(container_of(cq, struct verbs_cq, ibv), "ibv_poll_cq")
		       : 0;

	return err ? -err
		   : poll_some(&container_of(cq, struct verbs_cq, ibv)->own, num_entries, wc, true);
}

/* It works on a copy, so that no lock of the ring's is held while the program has its turn. */
static int next_poll(struct ibv_cq_ex *ex)
{
	struct verbs_cq *cq = to_verbs_cq(ex);

	if (!cq_count(&cq->own.ring))
		return ENOENT;

	bool locked = begin_popping(&cq->own);
	const struct cqe *cqe = cq_peek(&cq->own.ring);

	if (cqe) {
		cq->current = *cqe;
		if (unlikely(watching))
			watch_completion(cqe);
		cq_pop(&cq->own.ring, cqe);
		ex->wr_id = cq->current.wc.wr_id;
		ex->status = cq->current.wc.status;
	}
	end_popping(&cq->own, locked);
	return cqe ? 0 : ENOENT;
}

static void end_poll_ex(struct ibv_cq_ex *ex)
{
	if (!to_verbs_cq(ex)->own.single_threaded)
		batch_unlock(&to_verbs_cq(ex)->batch_lock);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	if (unlikely(attr && attr->comp_mask))
		return refuse(EINVAL, "start_poll refused: unknown comp_mask");

	int err = begin_poll(&to_verbs_cq(ex)->own);

	if (err)
		return err;
	if (!to_verbs_cq(ex)->own.single_threaded)
		batch_lock(&to_verbs_cq(ex)->batch_lock);
	err = next_poll(ex);
	if (err)
		end_poll_ex(ex);
	return err;
}

static int spoil_current(struct ibv_cq_ex *ex, int err)
{
	struct ibv_wc *current = &to_verbs_cq(ex)->current.wc, whole = *current;

	if (!err && current->status) {
		completion_spoil(current);
		completion_show(current, &whole);
	}
	return err;
}

static int start_poll_warily(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int err = poll_check_no_batch(to_verbs_cq(ex), "ibv_start_poll");

	if (err)
		return err;
	if (batch_is_open_here(&to_verbs_cq(ex)->batch_lock))
		end_poll_ex(ex);
	return spoil_current(ex, start_poll(ex, attr));
}

static int next_poll_warily(struct ibv_cq_ex *ex)
{
	return poll_check_batch(to_verbs_cq(ex), "ibv_next_poll")
		       ?: spoil_current(ex, next_poll(ex));
}

static void end_poll_warily(struct ibv_cq_ex *ex)
{
	if (lock_is_held(&to_verbs_cq(ex)->batch_lock))
		end_poll_ex(ex);
	else
		poll_check_batch(to_verbs_cq(ex), "ibv_end_poll");
}

#define READER(type, name, field)                      \
	static type read_##name(struct ibv_cq_ex *ex)  \
	{                                              \
		return to_verbs_cq(ex)->current.field; \
	}

READER(enum ibv_wc_opcode, opcode, wc.opcode)
READER(uint32_t, vendor_err, wc.vendor_err)
READER(uint32_t, byte_len, wc.byte_len)
READER(__be32, imm_data, wc.imm_data)
READER(uint32_t, qp_num, wc.qp_num)
READER(uint32_t, src_qp, wc.src_qp)
READER(unsigned int, wc_flags, wc.wc_flags)
READER(uint32_t, slid, wc.slid)
READER(uint8_t, sl, wc.sl)
READER(uint8_t, dlid_path_bits, wc.dlid_path_bits)

static uint64_t read_completion_ts(struct ibv_cq_ex *ex)
{
	return device_ticks(to_verbs_cq(ex)->current.timestamp);
}

static uint16_t read_cvlan(struct ibv_cq_ex *ex)
{
	const struct cqe *cqe = &to_verbs_cq(ex)->current;

	return cqe->wc.opcode == IBV_WC_TM_RECV ? 0 : (uint16_t)cqe->vlan_tag;
}

static uint32_t read_flow_tag(struct ibv_cq_ex *ex)
{
	const struct ibv_wc *wc = &to_verbs_cq(ex)->current.wc;

	return wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV) ? 0 : wc->imm_data;
}

static void read_tm_info(struct ibv_cq_ex *ex, struct ibv_wc_tm_info *info)
{
	*info = (struct ibv_wc_tm_info){ .tag = to_verbs_cq(ex)->current.tag,
					 .priv = to_verbs_cq(ex)->current.tag_context };
}

static uint64_t read_wallclock(struct ibv_cq_ex *ex)
{
	return to_verbs_cq(ex)->current.timestamp + (sys_clock(CLOCK_REALTIME) - sys_now());
}

void poll_set_cq_ops(struct ibv_cq_ex *cq, uint64_t wc_flags)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll_ex;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_cvlan = read_cvlan;
	cq->read_flow_tag = read_flow_tag;
	cq->read_tm_info = read_tm_info;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	cq->read_completion_ts = read_completion_ts;
	cq->read_completion_wallclock_ns = read_wallclock;
	if (wary()) {
		cq->start_poll = start_poll_warily;
		cq->next_poll = next_poll_warily;
		cq->end_poll = end_poll_warily;
		poll_guard_readers(cq, wc_flags);
	}
}

static int arm_cq(struct ibv_cq *ibv, int solicited_only, bool catches_up, bool *waiting)
{
	struct cq_object *cq = to_cq(ibv);

	int err = reentered() ? EDEADLK : injected_failure(TARGET_REQ_NOTIFY_CQ);

	if (err)
		return verb_result(err);
	/* On a card, what was sent before this call has completed already. */
	if (unlikely(strict))
		card_drain_lanes(load_relaxed(&cq->lanes));

	bool was_armed = load_relaxed(&cq->ring.arm);

	*waiting = cq_object_arm(cq, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED, catches_up);
	if (unlikely(checking) && !strict && !was_armed && !provider()->raises_missed_events)
		check_armed_in_time(cq);
	return 0;
}

EXPORT int urnicdv_req_notify_cq(struct ibv_cq *cq, int solicited_only, bool *waiting)
{
	return arm_cq(cq, solicited_only, false, waiting);
}

/* UCX never polls between arming and sleeping, since a ConnectX raises the event that it missed. */
static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	bool waiting;

	return arm_cq(cq, solicited_only, !strict || provider()->raises_missed_events, &waiting);
}

void poll_set_ops(struct verbs_context *verbs)
{
	bool careful = watching || wary() || provider_is_known();

	verbs->context.ops.poll_cq = careful ? poll_cq_carefully : poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
}
