/* How `urnic stat` and `urnic why` put requests and completions. */
#pragma once
#include "abi/report.h"

/* As in "SEND". */
const char *request_name(const struct request_facts *request);

/* As in "SEND of 64 bytes (wr_id 0x1)". The text lasts to the end of the enclosing block. */
#define REQUEST_TEXT_SIZE 96
#define REQUEST_TEXT(request) request_format(request, (char[REQUEST_TEXT_SIZE]){ 0 })
const char *request_format(const struct request_facts *request, char text[REQUEST_TEXT_SIZE]);

/* For an enum ibv_wc_status. */
const char *status_name(uint8_t status);

/* "no", "solicited" or "yes". */
const char *arm_name(const struct cq_facts *cq);
