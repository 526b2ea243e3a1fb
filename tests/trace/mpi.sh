#!/bin/bash
# A trace of an MPI job on four hosts has every message once, with its times in order.
# shellcheck source=tests/trace/lib.sh
source "$(dirname "$0")/lib.sh"
need ip mpirun mpicc
begin_as_typed
env -u LD_PRELOAD mpicc -O2 -o "$WORK/exchange" "$TESTS/trace/exchange.c" || exit

# The reader has checked the order of each message's times, over both hosts.
has_every_message() {
    UCX_RNDV_THRESH=inf timeout -k 2 120 urnic lab --hosts 4 --trace "$WORK/trace.json" -- mpirun -np 4 "$WORK/exchange" </dev/null &&
        trace_says 'not dropped and all(f"rank {r} on node{r + 1}: exchange" in processes.values() for r in range(4))' \
            'sorted((r.args["bytes"] // 100, int(r.process[5]), int(r.effects[0].process[5])) for r in requests if r.args["bytes"] >= 1500) ==
                [(15 + (n * 4 + a) * 4 + b, a, b) for n in range(4) for a in range(4) for b in range(4) if a != b]' \
            'all(is_delivered_once(r) and "unpolled" in r.effects[0].phases for r in requests if r.args["bytes"] >= 1500)' \
            'all(is_delivered_once(r) for r in requests if " RC " in r.row and r.args["status"] == "success")' \
            'all(len(r.causes) == 1 and r.args["bytes"] - r.causes[0].args["bytes"] == 40 * (" UD " in r.row) for r in receives)'
}

check 'every message of four ranks is there once' has_every_message
finish
