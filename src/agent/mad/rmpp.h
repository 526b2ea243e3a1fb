/*
 * RMPP: a management message of any length, as a row of datagrams. Each has the message's headers
 * and a part of its data. The receiver acknowledges them, and opens a window for more.
 */
#pragma once

#include "agent/mad/post.h"

/* Sends a copy of the message where `first` is addressed, and with its headers. */
void rmpp_send(const struct datagram *first, const uint8_t *message, size_t size);

/* Whether the datagram acknowledges or ends a message that is being sent. It is then taken. */
bool rmpp_take_control(const struct datagram *datagram);

/* Takes a segment. With the last, returns the whole message from malloc(); otherwise NULL. */
uint8_t *rmpp_take_segment(const struct datagram *datagram, size_t *size);

/* Sends again, or gives up. Returns when it is next due. */
nanos rmpp_run(void);
