#!/bin/bash
# Checked traffic of stock programs, under --fault on each link.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need rping mpicc mpirun
begin "$@"
two_hosts 9000
use ipv4
hold_agent a
hold_agent b
STORM='--fault loss=5%,reorder=2%,duplicate=2%,corrupt=1%,seed=7'

# The counters prove that packets were damaged, lost and repeated.
stormy() {
    local name before=() i=0 names=(rx_icrc_errors out_of_sequence duplicate_request)
    for name in "${names[@]}"; do before+=("$(counter a "$name")"); done
    OPTIONS+=" $STORM" "$@" || return
    for name in "${names[@]}"; do (($(counter a "$name") > before[i++])) || return; done
}

for where in local ipv4; do
    use "$where"
    check "rping, $where" stormy rping_verifies 60001
done
OPTIONS+=' --raw --cm-roce 1' check 'rping, RoCE v1' stormy rping_verifies 60001
use local
for message in req rep rtu dreq drep; do
    OPTIONS="--fault loss=1st@cm-$message,seed=1" check "rping without the first cm-$message" rping_verifies 100
done
mpicc -O2 -o "$WORK/collectives" "$TESTS/programs/collectives.c"
LIMIT=240 check 'MPI collectives' stormy mpi 2
finish
