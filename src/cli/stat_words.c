/* The names of QP types, links and port spaces. */
#include "cli/stat_words.h"

#include <rdma/rdma_user_cm.h>
#include <stdio.h>

const char *type_name(const struct qp_facts *qp)
{
	switch (qp->service) {
	case SERVICE_RC:
		return "RC";
	case SERVICE_XRC:
		return "XRC";
	case SERVICE_DC:
		return "DC";
	case SERVICE_UC:
		return "UC";
	case SERVICE_UD:
		return "UD";
	default:
		return "raw";
	}
}

const char *link_name(const struct qp_facts *qp)
{
	if (qp->route.link == LINK_NOWHERE)
		return "none";
	if (link_is_local(qp->route.link))
		return "local";
	if (qp->route.link == LINK_SUBNET)
		return "subnet";
	return qp->route.link == LINK_UDP ? "udp" : "ethernet";
}

const char *device_prefix(const struct snapshot *snapshot)
{
	return snapshot->process_count ? snapshot->processes[0].facts.name : settings_get()->name;
}

void print_escaped(const char *text, bool json)
{
	for (; *text; text++) {
		if (is_plain(*text))
			putchar(*text);
		else
			printf(json ? "\\u%04x" : "\\x%02x", (unsigned char)*text);
	}
}

const char *space_name(const struct object_facts *id)
{
	return id->id.space == RDMA_PS_TCP ? "tcp" : id->id.space == RDMA_PS_UDP ? "udp" : "other";
}

int by_qp_number(const void *a, const void *b)
{
	return (int)((const struct qp_facts *)a)->qpn - (int)((const struct qp_facts *)b)->qpn;
}
