/* XRC objects on the rig's context. */
#pragma once

#include <fcntl.h>

#include "rig.h"

static inline struct ibv_xrcd *open_domain(int fd, int flags)
{
	return ibv_open_xrcd(rig.context, &(struct ibv_xrcd_init_attr){
						  IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
						  fd, flags });
}

static inline struct ibv_srq *create_srq(struct ibv_xrcd *xrcd, struct ibv_pd *pd,
					 struct ibv_cq *cq)
{
	struct ibv_srq *srq = ibv_create_srq_ex(
		rig.context, &(struct ibv_srq_init_attr_ex){
				     .attr = { DEPTH, 2 },
				     .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
						  IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
				     .srq_type = IBV_SRQT_XRC,
				     .pd = pd,
				     .xrcd = xrcd,
				     .cq = cq });

	assert_non_null(srq);
	return srq;
}

static inline uint32_t number_of(struct ibv_srq *srq)
{
	uint32_t number = 0;

	assert_ok(ibv_get_srq_num(srq, &number));
	return number;
}

static inline void give_receive(struct ibv_srq *srq, uint64_t wr_id, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = { wr_id, NULL, &sge, 1 };

	assert_ok(ibv_post_srq_recv(srq, &wr, &bad));
}

static inline struct ibv_qp *create_target(struct ibv_xrcd *xrcd)
{
	struct ibv_qp *qp = ibv_create_qp_ex(
		rig.context, &(struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV,
							    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
							    .xrcd = xrcd });

	assert_non_null(qp);
	return qp;
}

static inline struct ibv_qp *open_target(struct ibv_xrcd *xrcd, uint32_t qpn)
{
	return ibv_open_qp(rig.context, &(struct ibv_qp_open_attr){
						IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
							IBV_QP_OPEN_ATTR_TYPE,
						qpn, xrcd, NULL, IBV_QPT_XRC_RECV });
}

/* Makes a's QP, and connects the two. */
static inline void connect_sender(struct ibv_qp *target)
{
	rig.init.qp_type = IBV_QPT_XRC_SEND;
	create_qp(&a);
	bring_up(a.qp, target->qp_num, IBV_QPS_RTS);
	bring_up(target, a.qp->qp_num, IBV_QPS_RTS);
}

static inline void post_to(uint32_t srq, struct ibv_send_wr wr)
{
	wr.qp_type.xrc.remote_srqn = srq;
	assert_ok(post(a.qp, wr));
}

static inline void send_to(uint32_t srq, size_t offset, uint32_t length)
{
	struct ibv_sge sge = span(&a, offset, length);

	post_to(srq, request(IBV_WR_SEND, &sge, 0));
}
