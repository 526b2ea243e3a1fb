/* The topology of --topology FILE: a dump of ibnetdiscover's, with any text around it. */
#pragma once

#include "fabric/dump_read.h"

/*
 * Builds it in a zeroed fabric, with a zeroed `dump`. Each cabled port of a card becomes a host.
 * Hosts and switches are each put in the order of their descriptions, and then of their GUIDs.
 */
bool dump_parse(struct dump *dump, struct fabric *fabric, const char *text, size_t size);
