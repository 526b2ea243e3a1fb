#!/bin/bash
# --capture, --check, `urnic stat` and `urnic doctor`, with stock programs.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need tshark rping ucx_perftest ib_send_lat cc addr2line
begin "$@"
two_hosts 1500
use local

capturing() {
    rm -f "$WORK/capture"
    OPTIONS+=" --capture $WORK/capture" "$@"
}

has_disconnect_reply() { [[ $(decoded 'infiniband.mad.attributeid == 0x16' frame.number) ]]; }

# Once each, though two processes and the agent write the file.
from_request_to_disconnect_reply() {
    until_true has_disconnect_reply || return
    HOME=$WORK tshark -r "$WORK/capture" --disable-protocol rpcordma -T fields -e _ws.col.Info -e _ws.malformed 2>/dev/null >"$WORK/client"
    [[ $(head -n 1 "$WORK/client") == *ConnectRequest* && $(grep -c ConnectRequest "$WORK/client") == 1 ]] && shows client DisconnectReply &&
        lacks client Malformed && [[ $(decoded infiniband infiniband.bth.opcode) == '4 6 7 8 12 13 14 15 17 100' ]] &&
        [[ $(grep -c 'RDMA Write First' "$WORK/client") == 20 && $(stat -c %a "$WORK/capture") == 600 ]]
}

one_end_sees_both_ways() {
    rm -f "$WORK/capture"
    start_on "$SERVER_HOST" "$WORK/server" rping -s -C 3 -S 9001
    local pid=$!
    await_listener "$SERVER_HOST"
    OPTIONS+=" --capture $WORK/capture" run_client cm rping -c -C 3 -S 9001 -a "$ADDRESS" && wait "$pid" &&
        [[ $(decoded 'frame.packet_flags_direction == 1' infiniband.bth.opcode) == '4 6 7 8 12 17 100' ]] &&
        [[ $(decoded 'frame.packet_flags_direction == 2' infiniband.bth.opcode) == '4 13 14 15 17 100' ]]
}

faults_are_noted() {
    OPTIONS='--fault loss=1st@cm-rep,corrupt=2nd@write,duplicate=1st@read,seed=1' capturing rping_verifies 9001 &&
        [[ $(decoded 'frame.comment == "fault: lost"' infiniband.mad.attributeid) == 0x0013 ]] &&
        [[ $(decoded 'frame.comment == "fault: corrupted"' infiniband.bth.opcode) == 7 ]] &&
        [[ $(decoded 'frame.comment contains "duplicate"' frame.number | wc -w) == 2 ]]
}

readable() { HOME=$WORK tshark -r "$WORK/capture" >"$WORK/client" && shows client 'RC Send'; }

after_a_crash() {
    # shellcheck disable=SC2016 # the inner shell expands it
    start_on a "$WORK/server" sh -c 'echo $$ >"$0"; exec rping -s' "$WORK/pid"
    start_endless_rping
    local caller=$!
    until_true shows client rdma-ping-9 && kill -STOP "$(<"$WORK/pid")" && "$URNIC" stat >"$WORK/stat"
    kill -9 "$(<"$WORK/pid")"
    wait "$caller"
    readable && shows stat '\(rping\): does not answer' && shows stat ' RC +RTS '
}

on_a_full_disk() {
    mkdir "$WORK/small"
    # shellcheck disable=SC2016 # the inner shell expands it
    unshare -m sh -c 'mount -t tmpfs -o size=64k none "$0" && echo mounted && exec sleep 60' "$WORK/small" >"$WORK/mount" &
    children+=($!)
    local file=/proc/$!/root$WORK/small/capture
    until_true shows mount mounted && start_on a "$WORK/server" rping -s -C 20 -S 9001 && await_listener a || return
    OPTIONS="--capture $WORK/small/capture" command_for a rping -c -V -v -C 20 -S 9001 -a "$ADDRESS"
    nsenter -t "${children[-2]}" -m "${words[@]}" >"$WORK/client" 2>&1 && shows client rdma-ping-19 &&
        shows client 'urnic: the capture has stopped.*No space' && cp "$file" "$WORK/capture" && readable
}

another_file_is_left_alone() {
    echo notes >"$WORK/notes"
    fails 125 'holds something other than a capture' run --capture "$WORK/notes" true && [[ $(<"$WORK/notes") == notes ]]
}

check 'rping with --capture' capturing rping_verifies 9001
check '... and tshark reads it' from_request_to_disconnect_reply
check '... and scapy agrees with its ICRCs' /usr/bin/python3 "$TESTS/link/packets.py" icrcs "$WORK/capture"
check 'a capture at one end has both directions' one_end_sees_both_ways
check 'injected faults are noted' faults_are_noted
check 'a capture after a crash, and a stopped process in stat' capturing after_a_crash
check 'a full disk stops the capture alone' on_a_full_disk
check 'another file is left alone' another_file_is_left_alone

silent() { "$@" && ! grep 'urnic:' "$WORK/client" "$WORK/server"; }

OPTIONS='--check --memlock unlimited'
check '--check on rping' silent rping_verifies 9001
for test in send_lat write_lat read_bw 'send_bw -b' 'write_bw -b' 'send_lat -e' atomic_bw; do
    read -ra test <<<"ib_$test"
    check "--check on ${test[*]}" silent perftest "${test[@]}" -n 200
done

# In Debian 12's version, the server returns from main() without freeing anything.
at_most_leaks() { "$@" && lacks client urnic: && ! grep urnic: "$WORK/server" | grep -v leaked; }

names_the_line_of_a_leak() {
    local offset
    printf '%s\n' '#include <infiniband/verbs.h>' 'int main(void) {' \
        'return !ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(0))); }' >"$WORK/leaky.c"
    cc -g -o "$WORK/leaky" "$WORK/leaky.c" -libverbs && prints 'check: PD.* at .*/leaky\+0x.*: leaked at exit' run_on a "$WORK/leaky" &&
        offset=$(sed -nE 's/.*check: PD.*leaky\+(0x[0-9a-f]+).*/\1/p' "$WORK/client") &&
        prints 'leaky.c:3' addr2line -e "$WORK/leaky" "$offset"
}

check '--check on ib_atomic_lat' at_most_leaks perftest ib_atomic_lat -n 200
check '--check names the line that made a leaked object' names_the_line_of_a_leak

# At its end, UCX 1.18 does deregister its UD QP's receive buffers before it destroys that QP.
at_most_early_deregistration() {
    "$@" && ! grep urnic: "$WORK/client" "$WORK/server" | grep -v 'in uct_ib_reg_mr: deregistered while receive'
}

for transport in rc_v ud_v; do
    for test in 'tag_lat -s 8' 'tag_bw -s 1000' 'tag_bw -s 100000' 'ucp_put_lat -s 1000'; do
        read -ra test <<<"$test"
        check "--check on UCX's ${test[*]} over $transport" at_most_early_deregistration ucx "$transport" -t "${test[@]}"
    done
done

# The reason comes before the event, at which rping exits.
the_agent_explains() {
    ! OPTIONS=--explain run_on a rping -c -a 127.0.0.1 -p 9 2>"$WORK/client" &&
        grep -m 1 reject "$WORK/client" | grep '^urnic: agent: rejected .* port 9: no program listens'
}

doctor() { ASAN_OPTIONS=detect_leaks=0 "$URNIC" doctor "$@" >"$WORK/client"; }
healthy() { doctor "$@" && shows client 'WRITEs arrived intact' && shows client '^advice eth0 has an MTU of 1500.*mtu 9000'; }
sick() { ! doctor --netdev nope && shows client "^FAILED there is no interface 'nope'"; }

check "the agent's refusals are explained too" the_agent_explains
check doctor healthy
check 'doctor --netdev' healthy --netdev eth0
check 'doctor on a missing interface' sick
add_host c
check 'stat with no program' prints '^\{"devices":\[\],"processes":\[\],"listeners":\[\],"connections":\[\]\}$' on c "$URNIC" stat --json
use ipv4
check 'a capture between hosts' one_end_sees_both_ways
finish
