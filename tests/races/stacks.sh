#!/bin/bash
# stacks.sh FIRST_SEED LAST_SEED: other people's programs pass under --hostile, and check their data where they can.
# Seed 0 runs them without it, for the comparison of their times.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ib_send_lat rping ucx_perftest fi_pingpong mpicc
begin "$@"
two_hosts 9000

export UCX_FENCE_MODE=weak
mpicc -O2 -o "$WORK/collectives" "$TESTS/programs/collectives.c"

run_all() {
    local verb transport test endpoint
    for verb in send write read atomic; do
        check "$1: ib_${verb}_lat" perftest "ib_${verb}_lat"
        check "$1: ib_${verb}_bw" perftest "ib_${verb}_bw"
    done
    check "$1: rping" rping_verifies 9001
    for transport in rc_v ud_v; do
        for test in 'tag_lat -s 8' 'tag_bw -s 70000' 'ucp_put_lat -s 1000' 'ucp_get -s 1000' 'ucp_fadd -s 8'; do
            read -ra test <<<"$test"
            check "$1: UCX's ${test[0]} on $transport" ucx "$transport" -t "${test[@]}"
        done
    done
    for endpoint in msg rdm dgram; do
        check "$1: fi_pingpong $endpoint" fi_pingpong_on "$endpoint"
    done
    check "$1: Open MPI" mpi 4
}

for seed in $(seq "$1" "$2"); do
    for where in ${WHERE:-local ipv4}; do
        use "$where"
        ((seed == 0)) || OPTIONS+=" --hostile=$seed"
        began=$SECONDS
        run_all "seed $seed, $where"
        echo "seed $seed, $where took $((SECONDS - began)) s"
    done
done
finish
