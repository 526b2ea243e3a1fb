#!/bin/bash
# What a card does with the fields around a packet: the ECN bits, a TTL of 0, and an immediate for QP1.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need tshark rping
/usr/bin/python3 -c 'import scapy' || skip "python3-scapy is not installed"
begin "$@"
two_hosts 1500

traffic() {
    use ipv4 && OPTIONS+=" $*" && rping_verifies 100 && pingpong ibv_ud_pingpong -c -n 5 &&
        use ipv6 && OPTIONS+=" $*" && rping_verifies 100
}

# classes FILTER: the traffic classes of those packets, of both IP versions.
classes() { xargs <<<"$(decoded "$1 && !icmp" ip.dsfield) $(decoded "$1 && !icmpv6" ipv6.tclass)" | tee /dev/stderr; }

marked_as() {
    [[ $(classes infiniband.cm.req.serviceid.dport) == "0x$1 0x000000$1" ]] &&
        [[ $(classes 'infiniband && !infiniband.mad') == "0x$2 0x000000$2" ]]
}

# ask TTL OPCODE TRANSACTION
ask() { /usr/bin/python3 "$TESTS/link/packets.py" ask 198.51.100.2 "$(mac_of b)" "$@"; }
has_sent() { (($(counter b port_xmit_packets) >= $1)); }

asks() {
    local sent
    sent=$(counter b port_xmit_packets)
    ask 0 100 1 && ask 1 101 2 && until_true has_sent $((sent + 1))
}

only_the_second_is_answered() {
    [[ $(decoded 'infiniband.mad.attributeid == 0x16 && !icmp' infiniband.mad.transactionid) =~ ^0x0*2$ ]]
}

check 'traffic with --cm-dscp' sniff traffic --cm-dscp 48
check '... only the CM is ECN-capable' marked_as c2 00
check 'traffic with --ecn, in whole frames' sniff traffic --cm-dscp 48 --ecn --raw
check '... all of it is' marked_as c2 02

for options in '' --raw; do
    use ipv4
    OPTIONS+=" $options"
    start_on b "$WORK/server" rping -s
    listener=$!
    run_on b "$URNIC" wait --port 7174 --timeout 20s
    errors=$(counter b port_rcv_errors)
    check "QP1 is asked with a TTL of 0, and with an immediate $options" sniff asks
    check '... and answers the second' only_the_second_is_answered
    check '... and counts the first' test "$(counter b port_rcv_errors)" -gt "$errors"
    kill "$listener"
    wait "$listener"
done
finish
