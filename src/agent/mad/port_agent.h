/* What a device's port answers by itself. */
#pragma once

#include "agent/mad/post.h"

/* Answers a Get or a Set that has arrived. Anything else is dropped, and gives false. */
bool port_agent_answer(const struct datagram *request);
