/* Defines exports that only answer EOPNOTSUPP, and say so for --explain. */
#pragma once
#include "base/log.h"

#define LACKS(type, name, result)                                        \
	EXPORT type name(void);                                          \
	type name(void)                                                  \
	{                                                                \
		errno = refuse(EOPNOTSUPP, #name "() is not supported"); \
		return result;                                           \
	}

#define RETURNS_NULL(name) LACKS(void *, name, NULL)
#define RETURNS_ERRNO(name) LACKS(int, name, EOPNOTSUPP)
#define RETURNS_MINUS_ONE(name) LACKS(int, name, -1)
