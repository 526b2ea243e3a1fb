/* Requests that came a moment before their listener. base/allowances.h says why they wait. */
#pragma once

#include "cm/cm.h"

/* Returns false if the request has had its wait, or too many others are waiting. */
bool early_keep(const struct route *from, const struct cm_message *request, nanos now);

/* Hands the cm those that have a listener by now, or have waited enough. Returns the next expiry.
 */
nanos early_offer(struct cm *cm,
		  bool (*has_listener)(const struct route *from, const struct cm_message *request));

/* Whether the request that the cm has now is one of those. */
bool early_is_offering(void);
