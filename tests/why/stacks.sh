#!/bin/bash
# stacks.sh system|openmpi|mpich|valkey: `urnic why` accuses none of them, busy or at rest.
# shellcheck source=tests/why/lib.sh
source "$(dirname "$0")/lib.sh"

thrice() { why_says "$1" && why_says "$1" && why_says "$1"; }

# The last step shows that the ranks are MPI's, and that the job is seen at all.
mpi_is_let_be() {
    local pid
    : >"$WORK/job"
    mpirun -np 3 "$1" "$WORK/rest" >"$WORK/job" 2>&1 &
    PATIENCE=60 until_true shows job talking &&
        thrice "$HEALTHY and [(p['host'], p['rank']) for p in processes if p['rank'] is not None] == [('node1', 0), ('node2', 1), ('node3', 2)]" &&
        : >"$WORK/rest" && until_true shows job resting && thrice "$HEALTHY" &&
        pid=$(why_says 'print(*[p["pid"] for p in processes if p["rank"] == 1]) is None') && kill -STOP "$pid" &&
        until_true why_says 'first.get("cause") == "stopped" and (culprit["rank"], culprit["host"]) == (1, "node2")'
}

valkey_is_let_be() {
    local at=(--rdma -h 198.18.0.1 -p 6379)
    valkey-server --port 0 --rdma-bind 198.18.0.1 --rdma-port 6379 --protected-mode no --dir "$WORK" --save '' >"$WORK/job" &
    urnic wait --port 6379 && thrice "$HEALTHY and len(processes) == 1" || return
    urnic on node2 -- valkey-cli "${at[@]}" subscribe news >"$WORK/client" 2>&1 &
    until_true stat_says 'sum(q["bytes_received"] > 0 for p in processes for q in p["qps"]) == 2' &&
        thrice "$HEALTHY and len(processes) == 2" || return
    urnic on node2 -- valkey-benchmark "${at[@]}" -q -l -c 8 -t set,get >/dev/null &
    until_true stat_says 'sum(q["bytes_received"] > 10000 for p in processes for q in p["qps"]) >= 8' &&
        thrice "$HEALTHY and len(processes) == 3" && kill -9 $! && thrice "$HEALTHY"
}

begin_or_call "$@"
flags=()
if [[ $1 != system ]]; then
    [[ -e ${STACKS-}/$1/.complete ]] || skip "STACKS has no $1: see \`make test-stacks\`"
    PATH=$STACKS/$1/bin:$PATH flags=("-Wl,-rpath,$STACKS/$1/lib")
fi
if [[ $1 == valkey ]]; then
    check 'idle, with an idle client, and busy' inside lab --hosts 2 -- valkey_is_let_be
else
    need mpirun mpicc
    # conda's wrappers call conda's compiler unless told.
    OMPI_CC=cc MPICH_CC=cc mpicc -O2 -o "$WORK/ranks" "$TESTS/why/ranks.c" "${flags[@]}" || exit
    check 'busy, and with a rank that sleeps' inside lab --hosts 3 -- mpi_is_let_be "$WORK/ranks"
fi
finish
