/* Which lane a new QP joins. */
#pragma once

#include "device/lane_state.h"

struct placement {
	struct lane *lane; /* the best there is; NULL if all are full */
	bool wants_new;	   /* a new lane would be better */
};

/* `live` and `preferred` have a bit for each index of `lanes`. */
struct placement placement_choose(struct lane *const *lanes, uint32_t live, uint32_t device,
				  uint32_t preferred, bool raw);
