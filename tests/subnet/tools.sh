#!/bin/bash
# Sixteen hosts on four leaves and two spines, under the OpenSM that the lab starts: other people's tools and programs.
# shellcheck source=tests/subnet/lib.sh
source "$(dirname "$0")/lib.sh"
need ib_write_bw mckey udaddy ibv_ud_pingpong
enter_subnet --hosts 16 --topology leaf-spine:4,2

# Each cable as "SWITCH PORT PEER".
cables_as_given() {
    local leaf i
    for leaf in 1 2 3 4; do
        for i in 1 2 3 4; do
            echo "leaf$leaf $i node$((4 * leaf - 4 + i))"
        done
        for i in 1 2; do
            echo "leaf$leaf $((4 + i)) spine$i"
            echo "spine$i $leaf leaf$leaf"
        done
    done | sort
}

discovers() {
    ibnetdiscover >"$WORK/server" && diff <(cables_as_given) <(awk -F'"' '
        /^Switch/ { name = $4 }
        /^Ca/ { name = "" }
        /^\[/ && name { gsub(/[^0-9]/, "", $1); sub(/ .*/, "", $4); print name, $1, $4 }' "$WORK/server" | sort)
}

lists_links() { iblinkinfo -l >"$WORK/server" && (($(grep -c '4X  *25.78125 Gbps Active/  *LinkUp' "$WORK/server") == 48)); }

# spine_towards FROM TO: the spine that the way between two hosts crosses, by ibtracert.
spine_towards() { ibtracert "$(lid "$1")" "$(lid "$2")" | grep -o 'spine[12]'; }

traces() {
    local spine exit
    spine=$(spine_towards 2 15) || return
    exit=$(ibroute "$(switch_lid leaf1)" | awk '/node15 / { print $2 + 0 }')
    ((exit == 4 + ${spine#spine})) && prints '^22 valid lids dumped' ibroute "$(switch_lid leaf4)"
}

# A long table comes by RMPP.
asks_the_administrator() {
    prints 'node16 urnic0' urnic on 9 -- saquery && (($(grep -c NodeRecord "$WORK/client") == 22)) &&
        prints "dlid\.*$(lid 7)\$" urnic on 9 -- saquery -p --src-to-dst "$(lid 9):$(lid 7)" &&
        prints LinkRecord urnic on 9 -- saquery LR && (($(grep -c LinkRecord "$WORK/client") == 48)) &&
        prints PathRecord urnic on 9 -- saquery -p && (($(grep -c PathRecord "$WORK/client") == 22 * 22))
}

finds_the_manager() { prints "sm lid $(lid 1) sm guid 0x255520000000001, .*SMINFO_MASTER" urnic on 12 -- sminfo; }

is_pinged() {
    start 14 server ibping -S
    until_true prints 'Pong from node14' urnic on 3 -- ibping -c 1 "$(lid 14)"
    local status=$?
    kill $!
    return "$status"
}

# words LID PORT COUNTER
words() { perfquery -x "$1" "$2" | value "$3"; }


counts_the_traffic() {
    local spine other leaf=$(($(switch_lid leaf2))) sender
    spine=$(switch_lid "$(spine_towards 6 11)") other=$(($(switch_lid spine1) + $(switch_lid spine2) - spine)) sender=$(lid 6)
    perfquery -x -R "$leaf" 2 && perfquery -x -R "$spine" 3 && perfquery -x -R "$other" 3 && perfquery -x -R "$sender" 1 || return
    next_port
    start 11 server ib_write_bw -n 100 -p "$PORT"
    urnic wait --tcp --port "$PORT" && prints "$RESULT_ROW" urnic on 6 -- ib_write_bw -n 100 -p "$PORT" node11 && wait $! || return
    # Packets that were sent again count everywhere alike.
    local sent
    sent=$(words "$sender" 1 PortXmitData)
    ((sent > 1638400 && $(words "$other" 3 PortXmitData) < 10000)) &&
        is_near "$sent" "$(words "$leaf" 2 PortRcvData)" && is_near "$sent" "$(words "$spine" 3 PortXmitData)"
}

is_near() { (($1 - $2 < 10000 && $2 - $1 < 10000)); }

# meet_by_tcp PATTERN PROGRAM...
meet_by_tcp() {
    next_port
    start 13 server "${@:2}" -p "$PORT"
    urnic wait --tcp --port "$PORT" && prints "$1" urnic on 4 -- timeout "$LIMIT" "${@:2}" -p "$PORT" node13 && wait $!
}

finds_a_datagram_qp() {
    start 8 server udaddy -b node8
    until_true shows server 'starting server' && urnic wait --port 7174 && prints 'return status 0' udaddy -s node8 && wait $!
}

has_members() { (($(saquery MCMR --mgid ff12:4001:ffff::f01:203 --smkey 1 | grep -c PortGid) == $1)); }

multicasts() {
    local host receivers=()
    for host in 2 7 16; do
        start "$host" "member$host" mckey -m 239.1.2.3 -b "node$host" -C 20
        receivers+=($!)
    done
    until_true has_members 3 && prints 'return status 0' urnic on 10 -- mckey -m 239.1.2.3 -b node10 -C 20 -s || return
    for host in 2 7 16; do
        wait "${receivers[0]}" && shows "member$host" 'return status 0' || return
        receivers=("${receivers[@]:1}")
    done
    # No copy has gone to a host that is no member.
    (($(words "$(switch_lid leaf1)" 3 PortMulticastXmitPkts) == 0 && $(words "$(switch_lid leaf1)" 2 PortMulticastXmitPkts) == 20)) &&
        until_true has_members 0
}

a_killed_member_leaves() {
    # shellcheck disable=SC2016 # the inner shell expands it
    start 5 server sh -c 'echo $$ >"$0"; exec mckey -m 239.1.2.3 -b node5' "$WORK/pid"
    until_true has_members 1 && kill -9 "$(<"$WORK/pid")" && until_true has_members 0
}

has_a_mere_sender() { saquery MCMR --mgid ff12:4001:ffff::f01:204 --smkey 1 | grep -q 'JoinState\.*0x8$'; }

joins_only_to_send() {
    start 5 server mckey -m 239.1.2.4 -b node5 -o
    until_true has_a_mere_sender
    local status=$?
    kill $!
    return "$status"
}

counts_damage() {
    URNIC_FAULT=corrupt=10%,seed=1 transfers 9 12 timeout=14 &&
        (($(perfquery "$(lid 12)" | value PortRcvErrors) > 0 && $(perfquery "$(lid 12)" | value PortRcvConstraintErrors) == 0))
}

survives_a_spine() {
    local spine
    spine=$(spine_towards 2 15) || return
    start_peers 2 15 timeout=18
    goes_on && urnic fault switch-down "$spine" && goes_on && stop_peers &&
        [[ $(spine_towards 2 15) != "$spine" ]] && grep -q 'num:128 ' /dev/.lab/opensm0/opensm.log &&
        (($(perfquery "$(switch_lid leaf3)" $((4 + ${spine#spine})) | value LinkDownedCounter) == 1)) &&
        urnic fault switch-up "$spine" && until_true lists_links
}

a_disabled_port_comes_back() {
    local leaf
    leaf=$(switch_lid leaf2)
    ibportstate "$leaf" 1 disable && is_in_state 5 DOWN && prints Polling urnic on 5 -- ibstat &&
        ibportstate "$leaf" 1 enable && until_true is_in_state 5 ACTIVE
}

check 'ibnetdiscover prints the topology' discovers
check 'iblinkinfo has every link active' lists_links
check 'ibqueryerrors finds none' prints ' 0 ports have errors' ibqueryerrors
check 'ibroute and ibtracert agree' traces
check 'saquery has the nodes, the links and the paths' asks_the_administrator
check 'sminfo finds the manager' finds_the_manager
check 'ibping is answered' is_pinged
check "perfquery counts perftest's bytes along their way" counts_the_traffic
check 'rping, across the spines' pings 3 node14
check 'rping, within a host' pings 3 node3
check 'ibv_ud_pingpong' meet_by_tcp ' iters in ' ibv_ud_pingpong -c -n 20
check 'ibv_uc_pingpong, with a GRH' meet_by_tcp ' iters in ' ibv_uc_pingpong -c -n 20 -g 0
mapfile -t ours < <(xrc_files_to_come)
check 'ib_read_bw, by XRC' meet_by_tcp "$RESULT_ROW" ib_read_bw -c XRC -n 20
rm -f "${ours[@]}"
check 'udaddy' finds_a_datagram_qp
check 'multicast reaches the members, and only them' multicasts
check 'a member that is killed leaves its group' a_killed_member_leaves
check 'a send-only member joins as one' joins_only_to_send
check 'the administrator names a new group' prints 'joined dgid: ff1.:a01b:' mckey -m 0.0.0.0 -b node1 -s -C 0
check 'a damaged packet is an error, and no wrong P_Key' counts_damage
check 'OpenSM routes a transfer around a dead spine' survives_a_spine
check 'ibportstate disables and enables a port' a_disabled_port_comes_back
finish
