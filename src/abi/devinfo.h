/* Reads a card from what `ibv_devinfo -v` printed, as people save and paste it. */
#pragma once

#include "abi/model.h"

#define DEVINFO_MAX_BYTES (1 << 20)
/* One device's limits and its first GIDs take less than half of this. */
#define DEVINFO_EXTRACT_SIZE 8192
/* What an extract begins with. */
#define DEVINFO_START "hca_id:"

/*
 * Puts the first device of the file on one line, in lower case and with single spaces. Returns
 * NULL, or what is wrong with the file.
 */
const char *devinfo_extract(const char *path, char extract[DEVINFO_EXTRACT_SIZE]);

/* Returns false, with what is wrong with the extract. */
bool devinfo_parse(struct model *model, const char *extract, char *problem, size_t size);
