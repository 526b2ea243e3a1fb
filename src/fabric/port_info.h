/* PortInfo: the attribute by which a subnet manager reads a port, addresses it and brings it up. */
#pragma once

#include "fabric/model.h"

#define MORE_CAPABILITIES \
	(IBV_PORT_LINK_WIDTH_2X_SUP | IBV_PORT_LINK_SPEED_HDR_SUP | IBV_PORT_LINK_SPEED_NDR_SUP)

uint8_t port_subnet_timeout(const struct fabric_port *port);
uint8_t port_physical_state(const struct fabric_port *port);
uint32_t port_capabilities(const struct fabric_port *port);

/* As enum ibv_mtu. */
static inline uint8_t port_mtu(const struct fabric_port *port)
{
	uint8_t mtu = load_relaxed(&port->settings.mtu);

	return mtu ? mtu : IBV_MTU_4096;
}

/* What only the one who is asked knows. */
struct port_query {
	uint8_t entry; /* the number of the port at which the datagram has come in */
	bool shows_key;
	uint64_t wrong_pkeys, wrong_qkeys;
};

void port_info_build(uint8_t data[PORT_INFO_SIZE], const struct fabric_port *port,
		     const struct port_query *query);

/* Returns false, and changes nothing, if a value is not allowed. */
bool port_info_set(struct fabric *fabric, struct fabric_port *port,
		   const uint8_t data[PORT_INFO_SIZE]);

/* The part of a Set that takes a link down, and so waits until the answer has left. */
void port_info_set_link(struct fabric *fabric, struct fabric_port *port,
			const uint8_t data[PORT_INFO_SIZE]);

/* For how long a wrong management key may go unanswered before the port gives its own up. */
nanos port_key_lease(const struct fabric_port *port);
