/* The three states of path migration, and the change of path. */
#include "engine/migration.h"

#include "base/log.h"
#include "engine/addressing.h"
#include "engine/inquiry.h"
#include "engine/pacer.h"

bool migration_try(struct qp *qp)
{
	struct ibv_qp_attr *attr = &qp->attr;

	if (qp->migration != IBV_MIG_ARMED)
		return false;
	explain("QP %#x: moves from its path to LID %u to the alternate one, to LID %u",
		qp_number(qp), qp->route.dlid, qp->alternate.dlid);
	qp->migration = IBV_MIG_MIGRATED;
	qp->route = qp->alternate;
	attr->ah_attr = attr->alt_ah_attr;
	attr->pkey_index = qp->pkey_index = (uint8_t)attr->alt_pkey_index;
	attr->timeout = qp->timeout = attr->alt_timeout;
	pacer_set_static(qp, static_rate_kbps(attr->ah_attr.static_rate));
	qp->req.retries = 0;
	inquiry_forget(qp);
	qp->raise(qp, IBV_EVENT_PATH_MIG);
	return true;
}

void migration_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		      const struct route *alternate)
{
	if (mask & IBV_QP_ALT_PATH) {
		qp->alternate = *alternate;
		qp->attr.alt_ah_attr = attr->alt_ah_attr;
		qp->attr.alt_pkey_index = attr->alt_pkey_index;
		qp->attr.alt_port_num = attr->alt_port_num;
		qp->attr.alt_timeout = attr->alt_timeout;
	}
	if (mask & IBV_QP_PATH_MIG_STATE &&
	    (attr->path_mig_state != IBV_MIG_MIGRATED || !migration_try(qp)))
		qp->migration = (uint8_t)attr->path_mig_state;
}

COLD bool migration_follow(struct qp *qp, const struct packet *packet)
{
	if (!packet->migrated)
		qp->migration = IBV_MIG_ARMED;
	if (!packet->migrated || qp->migration == IBV_MIG_REARM)
		return true;
	if (is_from_port(&qp->alternate, packet->route))
		return migration_try(qp);
	qp->raise(qp, IBV_EVENT_PATH_MIG_ERR);
	return drop(qp->engine->counters, COUNT_FOREIGN,
		    "QP %#x: its peer migrates from LID %u, but the alternate path leads to LID %u",
		    qp_number(qp), packet->route->slid, qp->alternate.dlid);
}
