#!/bin/bash
# Other people's programs with --strict and --card, and the command's own handling of cards.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ib_write_bw ibv_rc_pingpong rping
begin "$@"
two_hosts 1500

# as_card WHERE CARD IPV4-GID
as_card() {
    use "$1"
    OPTIONS+=" --strict --memlock unlimited --card $2" GID=$3
    [[ $1 != local ]] || ADDRESS=198.51.100.1
}

for where in local ipv4; do
    as_card "$where" connectx6 3
    for kind in rc uc ud srq; do
        check "$where: ibv_${kind}_pingpong" pingpong "ibv_${kind}_pingpong" -c -n 200
    done
    check "$where: with events" pingpong ibv_rc_pingpong -c -n 200 -e
    # Outside the soak, each program runs on one of the links.
    tests=()
    if soaking || [[ $where == local ]]; then tests+=({write,read}_lat {send,atomic}_bw); fi
    if soaking || [[ $where == ipv4 ]]; then tests+=({write,read}_bw {send,atomic}_lat); fi
    for test in "${tests[@]}"; do
        check "$where: ib_$test" perftest "ib_$test" -n 200
    done
    check "$where: rping" rping_verifies 20000
done

# between SERVER-OPTIONS CLIENT-OPTIONS SERVER... -- CLIENT...: on one host, each end with its own options.
between() {
    next_port
    OPTIONS='' pair "$PORT" "$URNIC" run --card "$1" "$5" "${@:6}" -p "$PORT" "${2}" -- \
        "$URNIC" run --card "$3" "$5" "${@:6}" -p "$PORT" "${4}" 127.0.0.1
}

use local
check 'the two ends have different cards' between e810 -g1 connectx6 -g3 ibv_rc_pingpong -c -n 50

gid_0_fails() { ! between connectx6 -g0 e810 -g1 ibv_rc_pingpong -n 5 && shows server 'Failed to modify QP to RTR'; }
check 'GID 0 of a ConnectX does not reach an IPv4 peer' gid_0_fails

atomics_are_refused() {
    ! LIMIT=5 between e810 -x1 connectx6 -x3 ib_atomic_lat -F -o 1 && shows client 'Completion with error'
}
check 'a card without atomics does not execute them' atomics_are_refused

large_mtu() { OPTIONS=$1 pingpong ibv_rc_pingpong -m 4096 -n 5; }
mtu_is_refused() { ! large_mtu '--strict --explain' && shows server 'MTU of 4096 does not fit the interface, which allows 1024'; }
check 'a path MTU above that of the interface passes by default' large_mtu ''
check 'and fails with --strict' mtu_is_refused
GID=1 check "but not on Soft-RoCE, which takes any" large_mtu '--strict --card soft-roce'
OPTIONS=--strict check 'which reports the MTU that fits' prints 'active_mtu:.*1024' run_on a ibv_devinfo

strict_listener() {
    OPTIONS='' pair cm "$URNIC" run --strict rping -s -V -C 3 -- rping -c -V -v -C 3 -a 198.51.100.1 && shows client rdma-ping-2
}
check 'a strict listener takes the MTU of a peer that is not' strict_listener

# Each device has its own PCI function, which the bus and the class both lead to.
has_pci_paths() {
    # shellcheck disable=SC2016 # the inner shell expands it
    OPTIONS=$1 run_on a sh -ec 'for device in urnic0 urnic1; do
        path=$(realpath /sys/class/infiniband/$device/device)
        echo $path $(cat $path/numa_node) $(ls /sys/bus/pci/devices/${path##*/}/infiniband)
    done' >"$WORK/client" &&
        shows client '^/sys/devices/pci7572:00/7572:00:01.0/7572:01:00.0 -?[0-9]+ urnic0$' &&
        shows client '/7572:02:00.0 -?[0-9]+ urnic1$'
}
check 'each device has a PCI path and a NUMA node' has_pci_paths '--card bnxt --devices 2'
check 'so do several devices without a card' has_pci_paths '--devices 2'

# What stock ibv_devinfo prints of a card gives that card again, also through a pipe and in a child elsewhere.
comes_round() {
    OPTIONS="--card $1" run_on a ibv_devinfo -v >"$WORK/dump" &&
        OPTIONS='--card /dev/stdin' run_on a sh -c 'cd / && ibv_devinfo -v' < <(sed 's/$/\r/' "$WORK/dump") >"$WORK/client" &&
        diff "$WORK/dump" "$WORK/client"
}
for card in connectx6 e810 bnxt qedr soft-roce; do
    check "a dump of $card" comes_round "$card"
done

run_on a ibv_devinfo >"$WORK/short"
check '--card list' prints '^e810 +8127 +6 +101 +8 +no +no +1 ' "$URNIC" run --card list
check 'a name as people write it' prints 'max_sge:\s+30$' run_on a "$URNIC" run --card ' ConnectX-6' ibv_devinfo -v
check 'an unknown card' fails 2 'no such card' run --card connectx99 true
check 'a dump without -v' fails 2 'with the -v' run --card "$WORK/short" true
check 'an endless file' fails 2 'larger than 1 MiB' run --card /dev/zero true
check 'a directory' fails 2 'Is a directory' run --card / true
check 'a bad --memlock' fails 2 'a number of KiB' run --memlock lots true
finish
