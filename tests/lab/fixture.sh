#!/bin/bash
# What a test fixture does in a lab: crashes, one-way partitions, rules, and the list and reset of all faults.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ip nft rping python3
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

# datagrams_in HOST: how many UDP datagrams have come there for a port that is closed.
datagrams_in() { urnic on "$1" -- awk '$1 == "Udp:" && $3 ~ /^[0-9]+$/ { print $3 }' /proc/net/snmp; }
has_had() { (($(datagrams_in "$1") == $2)); }

a_partition_goes_one_way() {
    local at_one at_two
    at_one=$(datagrams_in node1) at_two=$(datagrams_in node2)
    urnic fault partition node1 node2 --one-way && echo >/dev/udp/node2/9 && urnic on node2 -- bash -c 'echo >/dev/udp/node1/9' &&
        until_true has_had node1 $((at_one + 1)) && has_had node2 "$at_two" && urnic fault reset &&
        echo >/dev/udp/node2/9 && until_true has_had node2 $((at_two + 1))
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
check "rules strike the connection manager's messages" rules_strike_a_connection_request
check 'a crashed host says no farewell, even when it is back' a_crash_says_no_farewell
check 'a crash without a host' fails 2 'too few' fault crash
check 'the script that crashes its own host goes on' the_caller_outlives_its_host
finish
