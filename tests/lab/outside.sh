#!/bin/bash
# Reaching a lab from another terminal. In a network namespace of its own, this sees no other test's labs.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ip rping python3
if [[ -z ${AS_USER-} ]]; then
    isolate "$@" || skip "this host forbids user namespaces"
    # An ordinary user, without capabilities, whose labs each have a user namespace.
    AS_USER=1 exec unshare -U --map-user=1000 --map-group=1000 "$BASH" "$0"
fi
begin_as_typed
cd "$WORK" || exit

the_only_lab_is_found() {
    # The wait begins before there is a lab.
    urnic wait --port 7174 &
    local waiter=$!
    urnic lab --hosts 2 --name mlx5_ -- sh -c 'urnic on node2 -- rping -s -P & exec sleep 600' >>labs.log 2>&1 &
    first=$!
    children+=("$first")
    wait "$waiter" && stat_says '[(l["host"], l["port"]) for l in listeners] == [("node2", 7174)]' &&
        urnic wait --host node2 --port 7174 && urnic why --json >client && shows client '"host": *"node2"' &&
        prints "only inside the lab.*urnic on --lab $first " urnic stat && ! urnic wait --port 7175 --timeout 0
}

a_visitor_is_like_a_member() {
    is "node2 $(pwd -P) mine ucx" env MINE=mine urnic on node2 -- sh -c 'hostname; pwd -P; echo "$MINE $OMPI_MCA_pml"' &&
        prints mlx5_0 env URNIC_NAME=other urnic on 1 ibv_devices && is node1 urnic on node2 urnic on node1 hostname &&
        urnic on node1 -- timeout "$LIMIT" rping -c -V -C 3 -a node2 && exits 42 urnic on node2 -- sh -c 'exit 42' &&
        is '--lab 1' urnic on node2 echo --lab 1 && is node2 urnic on node2 <<<hostname
}

faults_reach_it() {
    urnic fault link-down node2 && stat_says '[d["host"] for d in devices if d["cut"]] == ["node2"]' && urnic fault heal &&
        urnic fault port-down && stat_says '[d["host"] for d in devices if d["held_down"]] == ["node1"]' && urnic fault port-up
}

programs_outside_come_first() {
    urnic run -- rping -s -p 7000 -a 127.0.0.1 &
    local listener=$!
    urnic wait --port 7000 && stat_says '[l["port"] for l in listeners] == [7000]' && urnic fault heal &&
        stat_says '[l["port"] for l in listeners] == [7174]' --lab "$first" && stat_says 'not listeners' --instance other
    local status=$?
    kill "$listener"
    ((!status)) && until_true stat_says '[l["port"] for l in listeners] == [7174]' &&
        urnic run -- urnic stat --json >client && lacks client 7174
}

several_need_a_choice() {
    timeout 600 urnic lab --hosts 3 -- sleep 600 >>labs.log 2>&1 &
    local wrapper=$!
    children+=("$wrapper")
    is node3 urnic on --lab "$wrapper" node3 hostname && is node2 urnic on node2 --lab="$first" -- hostname &&
        fails 2 "several labs.*--lab PID.* $first\\b" stat && fails 2 'several labs' on node1 true &&
        exits 1 urnic wait --port 7174 --timeout 0 && shows client 'several labs' && urnic wait --port 7174 --lab "$first" &&
        kill "$wrapper" && exits 143 wait "$wrapper" && until_true urnic stat
}

a_visitor_ends_with_the_lab() {
    urnic on node2 -- sh -c ': >visiting; exec sleep 600' &
    local visitor=$!
    until_true test -e visiting && kill "$first" && exits 137 wait "$visitor" && exits 143 wait "$first" &&
        fails 125 "no process $first" stat --lab "$first"
}

check 'urnic on, without a lab' fails 125 'needs a lab' on node1 true
check "a lab's fault, without one" fails 1 'needs a lab' fault heal
check 'wait, stat and why find the only lab' the_only_lab_is_found
check "a visitor has the lab's device and hosts, and its own directory and variables" a_visitor_is_like_a_member
check 'faults reach the lab' faults_reach_it
check 'a job outside the lab keeps its commands' programs_outside_come_first
check 'several labs need --lab' several_need_a_choice
check 'a bad pid' fails 2 "--lab cannot be 'x'" stat --lab x
check 'a visitor ends with the lab' a_visitor_ends_with_the_lab
finish
