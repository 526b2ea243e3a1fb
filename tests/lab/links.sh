#!/bin/bash
# Inside a lab of three hosts on two rails: cuts, partitions, shapes, and the commands that span the hosts.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ip nft rping ibv_rc_pingpong ibv_asyncwatch python3
begin_as_typed
if [[ ! -e /dev/.lab ]]; then
    timeout -k 2 300 urnic lab --hosts 3 --rails 2 -- "$BASH" "$0"
    exit
fi

# start HOST LOG PROGRAM...: in the background, as $!. stat_says overwrites the log called server.
start() {
    : >"$WORK/$2"
    urnic on "$1" -- timeout "$LIMIT" stdbuf -oL "${@:3}" >"$WORK/$2" 2>&1 &
}

# mended COMMAND...: on links as they were at first, whatever an earlier check has left.
mended() {
    local host
    for host in 1 2 3; do
        urnic fault link "$host" off || return
    done
    urnic fault heal && "$@"
}

# pings FROM TO: checked data crosses. TO may name a rail.
pings() {
    next_port
    start "${2%-*}" server rping -s -V -C 3 -S 60000 -p "$PORT"
    urnic wait --port "$PORT" && urnic on "$1" -- timeout "$LIMIT" rping -c -V -C 3 -S 60000 -p "$PORT" -a "$2" && wait $!
}

# reaches_by_tcp FROM TO: the other host answers, if only with a reset.
reaches_by_tcp() { prints 'refused' urnic on "$1" -- sh -c "timeout ${3:-20} bash -c ': </dev/tcp/$2/9'; true"; }

is_down() { grep -q DOWN "/sys/class/infiniband/$1/ports/1/state"; }

a_cut_takes_one_port_down() {
    start node1 events ibv_asyncwatch -d urnic1
    local watcher=$!
    until_true shows events 'async event FD' && urnic fault link-down node1:1 && until_true shows events PORT_ERR &&
        [[ $(</sys/class/net/eth1/carrier) == 0 ]] && is_down urnic1 && ! is_down urnic0 &&
        until_true env -u LD_PRELOAD grep -q DOWN /sys/class/infiniband/urnic1/ports/1/state &&
        stat_says '[(d["host"], d["name"]) for d in devices if d["cut"]] == [("node1", "urnic1")]' &&
        ! reaches_by_tcp node2 node1-rail1 0.3 && pings node2 node1-rail0 &&
        urnic fault link-up node1:eth1 && until_true shows events PORT_ACTIVE &&
        reaches_by_tcp node2 node1-rail1 && pings node2 node1-rail1
    local status=$?
    kill "$watcher"
    return "$status"
}

# The first rail is too slow for the transfer to end there, so the cut always comes in its midst.
fails_over() {
    local -x URNIC_CHECK=leak URNIC_ERROR_EXITCODE=9
    urnic fault link node2:0 rate=5m && start node2 receiver "$BUILD/tests/failover" && urnic wait --port 7600 || return
    local receiver=$!
    start node1 client "$BUILD/tests/failover" node2-rail0 node2-rail1
    until_true stat_says 'any(q["bytes_received"] > 200000 for p in processes for q in p["qps"])' --host node2 &&
        urnic fault link-down node2:0 && wait $! && wait "$receiver" &&
        shows client '^node2-rail0 failed: transport retry' && shows client '^node2-rail1, by urnic1: from block [1-9]' &&
        shows receiver '^received 67108864 bytes, with 0 wrong words'
}

# streams FROM TO LOG: WRITEs without end, as $!.
streams() {
    next_port
    start "$2" "$3-target" ib_write_bw -F -s 4096 -t 4 -p "$PORT" -u 15 --run_infinitely
    targets+=($!)
    urnic wait --tcp --port "$PORT" && start "$1" "$3" ib_write_bw -F -s 4096 -t 4 -p "$PORT" -u 15 --run_infinitely "$2"
}

a_partition_fails_both_sides() {
    local targets=()
    # The delay keeps the streams from using up the cores.
    urnic fault link node1 delay=1ms && streams node1 node2 forth && streams node2 node1 back &&
        until_true stat_says 'sum(q["bytes_sent"] > 50000 for p in processes for q in p["qps"]) == 2' &&
        urnic fault partition node1 node2 && until_true shows forth 'status 12' && until_true shows back 'status 12'
    local status=$?
    kill "${targets[@]}"
    ((!status)) && urnic fault link node1 off && ! is_down urnic0 && ! reaches_by_tcp node2 node1-rail1 0.3 &&
        pings node3 node1 && pings node3 node2 && urnic fault heal && pings node1 node2 && pings node2 node1-rail1
}

# microseconds_each ARG...: of a round trip of ibv_rc_pingpong to node2.
microseconds_each() {
    next_port
    start node2 server ibv_rc_pingpong -g 0 -c -n 10 -p "$PORT" "$@"
    urnic wait --tcp --port "$PORT" && timeout "$LIMIT" ibv_rc_pingpong -g 0 -c -n 10 -p "$PORT" "$@" node2 >"$WORK/client" &&
        wait $! && lacks server 'invalid data' && awk '/usec.iter/ { print int($7) }' "$WORK/client"
}

# takes_at_least MICROSECONDS SHAPE ARG...: only a lower bound, since load can add any time.
takes_at_least() {
    urnic fault link node2 "$2" && (($(microseconds_each "${@:3}") >= $1))
}

lossy_link() {
    next_port
    urnic fault link node3:1 loss=5% && start node3 listener rping -s -V -S 60000 -p "$PORT" && urnic wait --port "$PORT" || return
    local listener=$!
    start node1 client rping -c -V -v -S 60000 -p "$PORT" -a node3-rail1
    until_true shows client 'rdma-ping-20:' && lacks client mismatch &&
        stat_says 'any(q["retransmissions"] for p in processes for q in p["qps"])'
    local status=$?
    kill $! "$listener"
    return "$status"
}

commands_span_the_hosts() {
    until_true stat_says 'not processes' && start node3 listener rping -s -p 7000 && urnic wait --port 7000 --host node3 &&
        ! urnic wait --port 7000 --host node2 --timeout 0 || return
    start node2 client rping -c -a node3-rail1 -p 7000
    until_true stat_says 'sum(q["state"] == "RTS" for p in processes for q in p["qps"]) == 2' &&
        stat_says '([(c["host"], c["device"], c["peer"]["address"]) for c in connections] ==
            [("node2", 1, "198.18.1.3"), ("node3", 1, "198.18.1.2")])' &&
        prints '^== node3 ==' urnic stat || return
    local qpn
    qpn=$(awk '/^connected/ { print $NF; exit }' "$WORK/client")
    urnic fault qp "$qpn" --host node2 && until_true stat_says 'all(q["state"] != "RTS" for p in processes for q in p["qps"])' --host node2
}

cuts_by_name() {
    urnic fault link-down NODE3-Rail1 && stat_says '[(d["host"], d["index"]) for d in devices if d["cut"]] == [("node3", 1)]'
}

check 'a cut link loses its carrier, its port and TCP, and the other rail goes on' a_cut_takes_one_port_down
check 'examples/failover.c survives the cut of a rail' mended fails_over
check 'a partition fails both sides, spares a third host, and heals' mended a_partition_fails_both_sides
check 'a delay counts each way' mended takes_at_least 9500 delay=5ms
check 'a rate holds each way' mended takes_at_least 20000 rate=50m -s 65536
check 'a lossy link loses packets, and no data' mended lossy_link
check 'stat, wait and fault span the hosts' mended commands_span_the_hosts
check "a rail's name for a host" is node2 urnic on node2-rail1 hostname
check 'and for one link' mended cuts_by_name
check 'an unknown host' fails 2 "no host 'node4'" fault link-down node4
check 'an unknown rail' fails 2 "no rail '2'" fault link-down node1:2
check "a rail by a ConnectX's name" eval 'urnic fault link-down node1:mlx5_1 && urnic fault link-up node1:mlx5_1'
check 'a host on both sides' fails 2 'node2 is on both sides' fault partition node1,node2 NODE2
check 'a partition with one side' fails 2 'too few' fault partition node1,node2
check 'a list with a space' urnic fault partition node1, node2 $'node3,\r'
finish
