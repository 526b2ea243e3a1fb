#!/bin/bash
# What a test fixture does in a lab: crashes, one-way partitions, rules, and the list and reset of all faults.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ip nft rping ib_write_bw python3
begin_as_typed
if [[ ! -e /dev/.lab ]]; then
    timeout -k 2 300 urnic lab --hosts 3 --link rate=100g -- "$BASH" "$0"
    exit
fi

# lists WORDS: what --link has not caused.
lists() { is "$1" sh -c 'urnic fault list | sed "/# from --link/d"'; }

# pings FROM TO
pings() {
    next_port
    urnic on "$2" -- timeout "$LIMIT" rping -s -V -C 3 -p "$PORT" &
    urnic wait --port "$PORT" && urnic on "$1" -- timeout "$LIMIT" rping -c -V -C 3 -p "$PORT" -a "$2" && wait $!
}

all_is_listed_and_reset() {
    lists '' && urnic fault link-down node2 && urnic fault link node3 delay=1ms && urnic fault unplug --host node3 &&
        urnic fault port-down && urnic fault partition node1 node2,node3 && urnic fault partition --one-way node3 node2 &&
        urnic fault rules loss=1%,seed=2 --host node2 || return
    local all='port-down --device urnic0 --host node1 rules loss=1%,seed=2 --host node2 link-down node2:0'
    all+=' unplug --device urnic0 --host node3 link node3:0 rate=100g,delay=1ms partition node1 node2,node3 partition node3 node2 --one-way'
    lists "$all" && urnic fault list | sed '/#/d' >"$WORK/faults" && urnic fault list --json | python3 -m json.tool &&
        urnic fault reset && lists '' && prints '^link node3:0 rate=100g  # from --link' urnic fault list &&
        xargs -L 1 urnic fault <"$WORK/faults" && lists "$all" && urnic fault reset && pings node1 node2 && pings node2 node3
}

# hears HOST: the first UDP datagram for port 9000 goes to a file of that name.
hears() {
    : >"$WORK/$1"
    urnic on "$1" -- timeout "$LIMIT" python3 -uc 'import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.bind(("", 9000))
print("listens")
print(s.recv(99).decode())' >"$WORK/$1" &
    until_true shows "$1" listens
}

a_partition_goes_one_way() {
    hears node1 && hears node2 && urnic fault partition node1 node2 --one-way && echo lost >/dev/udp/node2/9000 &&
        urnic on node2 -- bash -c 'echo back >/dev/udp/node1/9000' && until_true shows node1 back && urnic fault reset &&
        echo forth >/dev/udp/node2/9000 && until_true shows node2 forth
}

# With no timeout, the sender waits for ever for an ACK that cannot come back.
why_names_the_direction() {
    next_port
    urnic on node2 -- ib_write_bw -F -s 64 -t 1 -u 0 -p "$PORT" --run_infinitely >/dev/null &
    local target=$!
    urnic fault link node1 delay=1ms && urnic wait --tcp --port "$PORT" || return
    ib_write_bw -F -s 64 -t 1 -u 0 -p "$PORT" --run_infinitely node2 >/dev/null &
    until_true stat_says 'any(q["bytes_sent"] for p in processes for q in p["qps"])' && urnic fault partition node2 node1 --one-way &&
        exits 1 urnic why && tr -s '\n ' ' ' <"$WORK/client" | grep 'keeps the packets of node2 from node1'
    local status=$?
    kill -9 $! "$target"
    urnic fault reset && return "$status"
}

rules_strike_a_connection_request() {
    next_port
    urnic on node2 -- timeout "$LIMIT" rping -s -C 1 -p "$PORT" &
    local listener=$!
    urnic wait --port "$PORT" && urnic fault rules loss=100%@cm-req --host node1 || return
    timeout "$LIMIT" rping -c -C 1 -p "$PORT" -a node2 &
    until_true stat_says 'connections' --host node1 && stat_says 'not connections' --host node2 && urnic fault reset &&
        wait $! && wait "$listener"
}

# The client is stopped meanwhile, so that it has no request whose failure would end it.
a_crash_says_no_farewell() {
    next_port
    urnic on node2 -- sh -c 'sleep 600 & echo $! >"$0"; exec rping -s -p "$1"' "$WORK/bystander" "$PORT" &
    local listener=$!
    urnic wait --port "$PORT" || return
    : >"$WORK/pings"
    stdbuf -oL rping -c -v -p "$PORT" -a node2 >"$WORK/pings" 2>&1 &
    local client=$!
    until_true shows pings rdma-ping-3 && kill -STOP "$client" && urnic fault crash node2 && exits 137 wait "$listener" &&
        [[ ! -e /proc/$(<"$WORK/bystander")/cwd ]] && lists 'crash node2' && urnic fault reset && pings node3 node2 &&
        # A farewell that was lost would be sent again within this time.
        sleep 1.5 && stat_says '[c["disconnected"] for c in connections] == [False]' --host node1
    local status=$?
    kill -9 "$client"
    return "$status"
}

the_caller_outlives_its_host() {
    sleep 600 &
    urnic fault crash node1 && exits 137 wait $! && urnic fault heal && lists '' && pings node1 node3
}

check 'every fault is listed as its own command, and a reset ends them all' all_is_listed_and_reset
check 'a partition goes one way' a_partition_goes_one_way
check 'and urnic why says which' why_names_the_direction
check "rules strike the connection manager's messages" rules_strike_a_connection_request
check 'a crashed host says no farewell, even when it is back' a_crash_says_no_farewell
check 'a crash without a host' fails 2 'too few' fault crash
check 'the script that crashes its own host goes on' the_caller_outlives_its_host
finish
