/* UMR entries, which change a key. */
#pragma once
#include "queue/wqe.h"

/*
 * Translates the `size` bytes that follow the control segment. `wqe` has the key in `imm`, and has
 * room for as many bytes. Returns NULL, or what is wrong.
 */
const char *umr_translate(const uint8_t *bytes, size_t size, struct send_wqe *wqe);
