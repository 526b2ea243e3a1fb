/* Where in the program a request was posted. */
#pragma once

#include "base/base.h"

/* Without optimisation, ibv_post_send() is a function of its own, so one frame is too few. */
#define PLACE_CALLS 2
#define PLACE_TEXT_SIZE 240

struct place {
	void *calls[PLACE_CALLS]; /* return addresses, the innermost first; NULL where unknown */
};

/* In a verb that the program has called. It may allocate, so no lock may be held. */
#define PLACE_OF_CALLER() place_of(__builtin_return_address(0))
struct place place_of(void *caller);

/* As FILE+OFFSET, which addr2line takes. The text lasts to the end of the enclosing block. */
#define PLACE_TEXT(place) place_format(place, (char[PLACE_TEXT_SIZE]){ 0 })
const char *place_format(const struct place *place, char text[PLACE_TEXT_SIZE]);
