/* Scatter lists as one range of bytes. Each function returns false if a key refuses. */
#pragma once

#include "memory/keys.h"

struct sge_list {
	const struct accessor *by;
	const char *what;
	const struct ibv_sge *sge;
	uint32_t count;
};

bool sge_check_readable(const struct sge_list *list);
/* The range lies within the list. */
bool sge_scatter(const struct sge_list *list, uint32_t offset, const void *from, uint32_t length,
		 enum copy_mode mode);

/* From the data of a send, which may be inline. */
bool wqe_gather(const struct accessor *by, const struct send_wqe *wqe, uint32_t offset, void *to,
		uint32_t length, enum copy_mode mode);
