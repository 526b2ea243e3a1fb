/* Sends the ACKs that a lane holds back (abi/owed_ack.h), if that has ended or is stopped. */
#pragma once

#include "abi/owed_ack.h"

typedef void packet_sender(const struct packet *packet, const uint8_t *payload);

/* For a lane that is about to lose its id. */
void owed_acks_end(uint32_t lane_id, packet_sender *send);

/* For stopped processes, while any is on the network. Returns when it is next due. */
nanos owed_acks_run(packet_sender *send);
