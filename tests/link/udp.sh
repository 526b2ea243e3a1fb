#!/bin/bash
# The udp link as others see it: its packets, and what it does with loss, crowds and junk.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need tshark ethtool nft ib_send_lat rping
/usr/bin/python3 -c 'import scapy' || skip "python3-scapy is not installed"
begin "$@"
two_hosts 1500
use ipv4
hold_agent b

each_kind_of_traffic() {
    local verb
    for verb in send write read; do
        use ipv4 && perftest "ib_${verb}_bw" -s 20001 -n 5 --tclass 106 &&
            use ipv6 && perftest "ib_${verb}_bw" -s 20001 -n 5 --tclass 106 || return
    done
    use ipv4
    perftest ib_atomic_bw -n 5 --tclass 106 && OPTIONS+=' --cm-dscp 48' pair cm rping -s -C 1 -- rping -c -C 1 -a "$ADDRESS"
}

# Without offload the capture shows the frames that a wire would carry.
capture() {
    ethtool -K eth0 tx-udp-segmentation off && on b ethtool -K eth0 tx-udp-segmentation off && sniff each_kind_of_traffic &&
        ethtool -K eth0 tx-udp-segmentation on && on b ethtool -K eth0 tx-udp-segmentation on
}

tshark_agrees() {
    [[ $(decoded infiniband infiniband.bth.opcode) == '0 1 2 4 6 7 8 10 12 13 14 15 16 17 18 20 100' ]] &&
        [[ -z $(decoded 'udp.port == 4791 && !infiniband' frame.number) ]] &&
        [[ $(decoded infiniband.mad infiniband.mad.attributeid | wc -w) -ge 1 ]] &&
        [[ $(decoded infiniband.cm.req.serviceid.dport ip.dsfield.dscp) == 48 ]] &&
        [[ $(decoded 'ip && infiniband.bth.opcode == 7' ip.dsfield) == 0x6a ]] &&
        [[ $(decoded 'ipv6 && infiniband.bth.opcode == 7' ipv6.tclass) =~ 6a$ ]]
}

junk_is_counted() {
    local before
    before=$(counter b rx_foreign_packets)
    /usr/bin/python3 "$TESTS/link/packets.py" junk 198.51.100.1 198.51.100.2 &&
        pingpong ibv_rc_pingpong -c -n 10 && run_on b ibv_devinfo -v | grep 'bad_pkey_cntr:.*0x1$' &&
        (($(counter b port_rcv_errors) == 3 && $(counter b rx_icrc_errors) == 1 && $(counter b rx_foreign_packets) == before + 1))
}

# dropped HOST COUNT: for a wrong ICRC, or else for lack of a QP.
dropped() { (($(counter "$1" rx_icrc_errors) + $(counter "$1" rx_foreign_packets) >= $2)); }

# refuses COUNT CAPABILITY REAL:CLAIMED...: a new host, whose agent has that capability, finds so many ICRCs wrong.
refuses() {
    local host=with$2
    add_host "$host"
    on b ip link add side up type veth peer name eth0 netns "${host_pid[$host]}" && give_addresses "$host" 3 &&
        CAPABILITY=$2 hold_agent "$host" &&
        on b /usr/bin/python3 "$TESTS/link/packets.py" lie side 198.51.100.3 "$(mac_of "$host")" "${@:3}" &&
        until_true dropped "$host" $(($# - 2)) && (($(counter "$host" rx_icrc_errors) == $1)) && on b ip link del side
}

# Without offload a batch is cut up as by a card, so most packets have an id other than 0.
cut_batches_pass() {
    local before
    before=$(counter b rx_icrc_errors) && ethtool -K eth0 tx-udp-segmentation off &&
        CAPABILITY=net_raw perftest ib_write_bw -n 200 -q 2 && ethtool -K eth0 tx-udp-segmentation on &&
        (($(counter b rx_icrc_errors) == before))
}

crowd() {
    local pids=() i pid
    for i in 1 2 3 4; do
        (
            mkdir "$WORK/$i"
            WORK=$WORK/$i PORT=$((30000 + 10 * i)) pingpong ibv_rc_pingpong -c -e -s 20000 -n 100
        ) &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || return; done
}

# The rules are made afresh, so that their counters show only what this command has lost.
under_loss() {
    lose 3 && "$@" && nft list ruleset | grep 'counter packets [1-9]'
}

lacks_only_the_last_ack() { shows "$1" 'retry counter exceeded \(12\) for wr_id 2' && shows "$2" '^200 iters in '; }

# Each end destroys its QP as soon as it is done, so nothing can repeat a last ACK that was lost.
# That ends 6% of the runs. One must still be whole, and any other failure counts.
whole_pingpong() {
    for _ in {1..5}; do
        pingpong ibv_rc_pingpong -c -s 30001 -n 200 && return
        lacks server 'invalid data' || return
        lacks_only_the_last_ack client server || lacks_only_the_last_ack server client || return
    done
    return 1
}

# The traffic class marks every packet, as a congested switch would.
congestion_is_noticed() {
    local sent handled
    sent=$(counter b np_cnp_sent) && handled=$(counter a rp_cnp_handled) && perftest ib_write_bw -n 200 --tclass 3 &&
        (($(counter b np_cnp_sent) > sent && $(counter a rp_cnp_handled) > handled))
}

hold_agent a
check 'junk is dropped and counted' junk_is_counted
check 'with CAP_NET_RAW, only the true IP id and 0 pass' refuses 4 net_raw 9:10 500:500 501:502 40000:40000 5:0 0:6 0:0 0:700 7:7
check 'without it, only ids that fit' refuses 2 chown 500:500 501:501 502:30000 503:503 504:9000
check 'a capture of each kind of traffic' capture
check 'tshark decodes it' tshark_agrees
check 'scapy agrees with its ICRCs' /usr/bin/python3 "$TESTS/link/packets.py" check "$WORK/capture"
check 'with CAP_NET_RAW, batches that were cut up pass' cut_batches_pass
check 'many processes share one address' crowd
check 'ECN marks bring congestion notifications' congestion_is_noticed
check 'pingpong under loss' under_loss whole_pingpong
for verb in write read atomic; do
    check "${verb}_bw under loss" under_loss perftest "ib_${verb}_bw" -n 300 -q 2
done
finish
