#!/bin/bash
# Stock programs on virtual functions, and on the InfiniBand link layer.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ucx_perftest qperf smpquery perfquery ibping rping
begin "$@"
two_hosts 1500
use local
hold_agent a

# both_devices_move COMMAND...
both_devices_move() {
    local before=("$(counter a port_rcv_packets 0)" "$(counter a port_rcv_packets 1)")
    "$@" && (($(counter a port_rcv_packets 0) > before[0] + 100 && $(counter a port_rcv_packets 1) > before[1] + 100))
}

# ucx_between SERVER-DEVICES CLIENT-DEVICES ARG...
ucx_between() {
    next_port
    UCX_TLS=rc_v pair "$PORT" env "UCX_NET_DEVICES=$1" "${UCX_PERFTEST[@]}" -p "$PORT" -- \
        env "UCX_NET_DEVICES=$2" "${UCX_PERFTEST[@]}" 127.0.0.1 -p "$PORT" -n 300 -w 10 "${@:3}" && shows client '^Final: +300 '
}

second_address_is_the_second_device() {
    local before
    before=$(counter a port_rcv_packets 1)
    ip address add 198.51.100.11/24 dev eth0 && ADDRESS=198.51.100.11 rping_verifies 100 && (($(counter a port_rcv_packets 1) > before + 40))
}

one_rail_survives_the_other() {
    "$URNIC" fault port-down --device urnic0 && pair cm rping -s -C 3 -- rping -c -C 3 -V -a 198.51.100.11
    local status=$?
    "$URNIC" fault port-up && return "$status"
}

OPTIONS='--devices 2'
check 'each device has its GUID' prints '^2$' run_on a sh -c 'cat /sys/class/infiniband/*/node_guid | sort -u | wc -l'
check 'UCX from one device to the other' both_devices_move ucx_between urnic0:1 urnic1:1 -t tag_lat
check 'UCX on two rails' both_devices_move ucx_between all all -t tag_bw -s 1048576
check 'the connection manager deals addresses out to the devices' second_address_is_the_second_device

check 'a wildcard listener is reached while another device is down' one_rail_survives_the_other

by_lid() {
    next_port
    pair "$PORT" "$@" -c -p "$PORT" -d urnic1 -- "$@" -c -p "$PORT" 127.0.0.1 &&
        shows client 'remote address: LID 0x0002' && shows client ' iters in ' && lacks server 'invalid data'
}

qperf_runs() {
    next_port
    SERVER_STAYS=1 pair "$PORT" qperf -lp "$PORT" -- qperf 127.0.0.1 -lp "$PORT" -t 1 rc_lat ud_lat uc_bw rc_rdma_read_bw &&
        (($(grep -cE '(latency|bw) += +[0-9]' "$WORK/client") == 5))
}

# The port counts its own answers, and the last leaves after the reading.
counters_agree() {
    run_on a perfquery "$@" 2 1 >"$WORK/client" && shows client "^PortXmitPkts:\.+$(($(counter a port_xmit_packets 1) - 1))$"
}

counters_clear() {
    run_on a perfquery -C urnic0 -R 2 1 && (($(counter a port_rcv_packets 1) == 0 && $(counter a port_rcv_packets 0) > 100))
}

ibping_answers() {
    start_on a "$WORK/server" ibping -S -C urnic1
    local pid=$!
    until_true prints '^Pong from .*Lid 2' run_on a ibping -c 1 2 && prints '50 received, 0% packet loss' run_on a ibping -f -c 50 2 &&
        prints ' 0 received' run_on a ibping -t 50 -f -c 1 1 && kill "$pid"
}

beside_opensm() {
    ASAN_OPTIONS=suppressions=$TESTS/asan.supp OSM_TMP_DIR=$WORK OSM_CACHE_DIR=$WORK \
        start_on a "$WORK/server" opensm -f "$WORK/opensm.log" -d 2
    local pid=$!
    until_true grep -qs 'Entering MASTER' "$WORK/opensm.log" && prints SMINFO_MASTER run_on a sminfo &&
        prints '^LinkState:\.+Active' run_on a smpquery portinfo 1 1 && prints 'Description:\.+urnic$' run_on a smpquery -D nodedesc 0 &&
        kill "$pid"
}

OPTIONS='--devices 2 --link-layer infiniband'
for program in rc uc ud srq; do
    check "${program}_pingpong without a GID" by_lid "ibv_${program}_pingpong"
done
check 'perftest' perftest ib_read_bw -n 100
check 'qperf without the connection manager' qperf_runs
check UCX both_devices_move ucx_between urnic0:1 urnic1:1 -t tag_lat
check rping rping_verifies 9001
check udaddy completes udaddy 'return status 0' -C 20
check mckey multicast 239.1.2.3 198.51.100.1 198.51.100.1
check ibstat prints 'Base lid: 2' run_on a ibstat urnic1
check 'smpquery nodeinfo' prints "^Guid:\.+0x$(run_on a cat /sys/class/infiniband/urnic1/node_guid | tr -d :)" run_on a smpquery nodeinfo 2
check 'smpquery nodedesc, by a directed route' prints 'Description:\.+urnic$' run_on a smpquery -D nodedesc 0
check 'smpquery portinfo' prints '^LinkState:\.+Active' run_on a smpquery portinfo 2 1
check 'smpquery pkeys' prints '0: 0xffff' run_on a smpquery pkeys 1 1
check 'perfquery shows the real counters' counters_agree
check 'perfquery -x' counters_agree -x
check "perfquery -R clears one device's" counters_clear
check ibping ibping_answers
check 'the port answers while opensm runs' beside_opensm
check 'with --netdev it is an error' fails 2 'cannot go with --netdev' run --link-layer infiniband --netdev eth0 true
finish
