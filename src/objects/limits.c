/* Compares requests with the card's figures, and says whose they are. */
#include "objects/limits.h"

#include <inttypes.h>

int check_limit(const char *verb, const char *name, uint64_t value, enum limit limit)
{
	if (value <= device_limit(limit))
		return 0;
	return refuse(EINVAL, "%s refused: %s is %" PRIu64 "; %s allows %" PRIu64, verb, name,
		      value, device_limit_source(limit), device_limit(limit));
}

int refuse_lacking(const char *verb, const char *feature, enum limit limit)
{
	return refuse(EOPNOTSUPP, "%s refused: %s has no %s", verb, device_limit_source(limit),
		      feature);
}

int check_raw_qps(const char *verb)
{
	if (!device_limit(LIMIT_RAW_QPS))
		return refuse_lacking(verb, "raw packet QPs", LIMIT_RAW_QPS);
	if (!settings_get()->raw)
		return refuse(EOPNOTSUPP, "%s refused: raw packet QPs need --netdev IF --raw",
			      verb);
	return 0;
}

int check_xrc(const char *verb)
{
	return device_limit(LIMIT_FLAGS) & IBV_DEVICE_XRC
		       ? 0
		       : refuse_lacking(verb, "XRC", LIMIT_FLAGS);
}
