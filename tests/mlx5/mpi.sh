#!/bin/bash
# mpi.sh system|openmpi [all]: Open MPI runs over each of UCX's mlx5 transports in a lab, with DevX and without.
# Only `all` tries every kind of call under every condition, which takes many minutes on few cores.
# shellcheck source=tests/stacks/stacks.sh
source "$(dirname "$0")/../stacks/stacks.sh"
library=$1 all=${2-} flags=() devx=without
if [[ $library != system ]]; then
    use_prefix "$library"
    flags=("-Wl,-rpath,$STACKS/$library/lib") devx=with
fi
need mpirun mpicc
begin_as_typed

# conda's wrappers call conda's compiler unless told.
OMPI_CC=cc mpicc -O2 -o "$WORK/calls" "$TESTS/stacks/mpi_calls.c" "${flags[@]}" || exit
OMPI_CC=cc mpicc -O2 -o "$WORK/many" "$TESTS/mlx5/many.c" "${flags[@]}" || exit

# passes TRANSPORT DEVX CONDITION. UCX has no other way between the hosts than that transport.
passes() {
    local options=() settings=("UCX_TLS=$1,self") parts=6 digits=8
    local program=("$WORK/calls" /sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data)
    [[ $2 == with ]] || settings+=(UCX_IB_MLX5_DEVX=n)
    case $3 in
        brief) program+=(point-to-point) parts=1 digits=7 ;;
        loss) options=(--fault 'loss=1%,seed=1') ;;
        hostile) options=(--hostile=1) ;;
        wrap) program=("$WORK/many") parts=1 ;;
    esac
    prints "RoCE carried [0-9]{$digits,} bytes" env "${settings[@]}" timeout -k 2 400 \
        urnic lab --hosts 4 --mlx5dv "${options[@]}" -- mpirun -np 4 "${program[@]}" </dev/null &&
        (($(grep -ac ': passed' "$WORK/client") == parts)) && lacks client 'UCX +(ERROR|WARN)'
}

offers_them() {
    prints 'Transport: dc_mlx5' urnic lab --hosts 1 --mlx5dv -- ucx_info -d </dev/null &&
        grep -q 'Transport: rc_mlx5' "$WORK/client" && grep -q 'Transport: ud_mlx5' "$WORK/client"
}

check 'UCX offers its three mlx5 transports' offers_them
conditions=(brief) ways=("$devx")
[[ -z $all ]] || conditions=(plain loss hostile wrap) ways=(with without)
for transport in rc_x ud_x dc_x; do
    for devx in "${ways[@]}"; do
        for condition in "${conditions[@]}"; do
            check "$transport, $devx DevX, $condition" passes "$transport" "$devx" "$condition"
        done
    done
done
finish
