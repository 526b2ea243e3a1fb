/* Each of these adds the reasons that it finds in the verdict's scene. */
#pragma once
#include "cli/why/verdict.h"

/* Requests that get nowhere, and QPs that wait for a peer who cannot send. */
void judge_qps(struct verdict *verdict);

/* Completions and events that a process does not take. */
void judge_queues(struct verdict *verdict);

/* Connections that are not accepted. */
void judge_calls(struct verdict *verdict);

/* After the others: the processes that are stopped, though nobody is seen to wait for them. */
void judge_processes(struct verdict *verdict);
