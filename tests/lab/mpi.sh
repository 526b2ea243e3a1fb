#!/bin/bash
# mpi.sh system|openmpi|mpich: a plain mpirun, with no setting, spreads over a lab and uses the device.
# shellcheck source=tests/stacks/stacks.sh
source "$(dirname "$0")/../stacks/stacks.sh"
library=$1 flags=()
if [[ $library != system ]]; then
    use_prefix "$library"
    flags=("-Wl,-rpath,$STACKS/$library/lib")
fi
need mpirun mpicc tcsh
begin_as_typed

# conda's wrappers call conda's compiler unless told.
OMPI_CC=cc MPICH_CC=cc mpicc -O2 -o "$WORK/checked" "$TESTS/stacks/mpi_calls.c" "${flags[@]}" || exit

# An input that never ends. MPICH's mpirun dies of SIGPIPE if it passes the end on to a host that has finished.
mkfifo "$WORK/input"
lab() { timeout -k 2 120 urnic lab --hosts 4 -- "$@" <>"$WORK/input"; }

spreads() {
    lab mpirun -np 6 hostname >"$WORK/server" && [[ $(sort "$WORK/server" | xargs) == 'node1 node1 node2 node2 node3 node4' ]]
}

# Called by its whole path, Open MPI sends the other hosts commands for the user's login shell.
starts_for_csh() {
    sed -E 's|[^:]*$|/bin/tcsh|' /etc/passwd >"$WORK/passwd"
    # shellcheck disable=SC2016 # the inner shell expands them
    SHELL=/bin/tcsh prints '^node4$' timeout -k 2 120 unshare -Urm sh -c \
        'mount --bind "$0" /etc/passwd && exec urnic lab --hosts 4 -- "$1" -np 4 hostname' "$WORK/passwd" "$(command -v mpirun)" <>"$WORK/input"
}

# With its pool of 16 threads, Open MPI 5's daemon can miss the end of a rank.
starts_without_pool() {
    # shellcheck disable=SC2016 # the rank's shell expands it
    lab mpirun -np 4 sh -c 'ls /proc/$PPID/task | wc -l' >"$WORK/server" &&
        (($(wc -l <"$WORK/server") == 4 && $(sort -n "$WORK/server" | tail -n 1) < 16))
}

# With four ranks spinning on few cores, the other parts take long. The tests in tests/stacks run them.
passes() {
    prints 'RoCE carried [0-9]{8,} bytes' lab mpirun -np 4 "$WORK/checked" \
        /sys/class/infiniband/urnic0/ports/1/counters/port_rcv_data point-to-point collective fence unmapping &&
        (($(grep -c ': passed' "$WORK/client") == 4)) && lacks client 'UCX +(ERROR|WARN)'
}

passes_in_a_subnet() {
    prints 'InfiniBand carried [0-9]{8,} bytes' timeout -k 2 120 urnic lab --hosts 4 --link-layer infiniband --topology leaf-spine:2,2 -- \
        mpirun -np 4 "$WORK/checked" /sys/class/infiniband/urnic0/ports/1/counters/port_rcv_data point-to-point collective </dev/null &&
        (($(grep -c ': passed' "$WORK/client") == 2)) && lacks client 'UCX +(ERROR|WARN)'
}

fans_in() {
    OMPI_CC=cc mpicc -O2 -o "$WORK/fan_in" "$TESTS/stacks/fan_in.c" "${flags[@]}" &&
        timeout -k 2 120 urnic lab --hosts 1 -- mpirun -np 11 "$WORK/fan_in" </dev/null
}

uses_both_rails() {
    prints ' [0-9]{8,} bytes on rail 0, [0-9]{8,} bytes on rail 1' timeout -k 2 120 urnic lab --hosts 2 --rails 2 -- sh -c '
        urnic on node2 -- ucx_perftest & urnic wait --tcp --port 13337
        ucx_perftest node2 -t tag_bw -s 4194304 -n 20 -w 2; wait' </dev/null
}

check 'the ranks go to the hosts in turn' spreads
check 'also for a user of csh' starts_for_csh
check 'every word arrives, by RoCE' passes
if [[ $library == openmpi ]]; then
    check 'and over a subnet that OpenSM runs' passes_in_a_subnet
    check 'the daemons start ranks from their main threads' starts_without_pool
    check 'ten ranks fill the receive queue of a busy one' fans_in
    check 'UCX spreads a large message over two rails' uses_both_rails
fi
finish
