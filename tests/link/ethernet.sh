#!/bin/bash
# RoCE v1 and v2 on the ethernet link, with and without a tag, as stock programs and tshark see it.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need tshark rping ib_send_lat
begin "$@"
two_hosts 1500
# The table has IPv4, IPv6 and link-local for v2, and then the same for v1.
FIRST_V1=3

# choose ipv4|ipv6 VERSION [OPTION]...
choose() {
    use "$1"
    OPTIONS+=" --raw --cm-roce $2 ${*:3}"
    (($2 == 2)) || GID=$((GID + FIRST_V1))
}

traffic() {
    pingpong ibv_rc_pingpong -c -n 20 -s 3001 -l 5 && pingpong ibv_uc_pingpong -c -n 20 -l 5 &&
        pingpong ibv_ud_pingpong -c -n 20 -l 5 && rping_verifies 3001 && completes udaddy 'return status 0' -C 5
}

# tshark_agrees LAYERS TAG: each RoCE frame has these layers, and its tag says "ID CM-PRIORITY SL-PRIORITY".
tshark_agrees() {
    HOME=$WORK tshark -r "$WORK/capture" --disable-protocol rpcordma --disable-protocol lapbether -T fields -E separator=, \
        -Y '(udp.port == 4791 || eth.type == 0x8915 || vlan.etype == 0x8915) && !icmp && !icmpv6' -e frame.protocols \
        -e infiniband.bth.opcode -e infiniband.mad.attributeid -e vlan.id -e vlan.priority -e _ws.malformed 2>/dev/null |
        sed 's/:ethertype//g; s/infiniband[^,]*/infiniband/' >"$WORK/fields"
    [[ $(values 1) == "$1" && -z $(values 6) && $(values 2) == '0 1 2 4 6 7 8 12 13 14 15 17 32 33 34 100 101' ]] &&
        [[ $(values 3) == '0x0010 0x0013 0x0014 0x0015 0x0016 0x0017 0x0018' ]] &&
        [[ $(xargs <<<"$(values 4) $(values 5 ,0x00) $(values 5 ,32,)") == "$2" ]]
}

# values COLUMN [IN-LINES-WITH]
values() { grep -e "${2-}" "$WORK/fields" | cut -d, -f"$1" | sort -u | sort -n | xargs | tee /dev/stderr; }

for variant in 'ipv4 1 ' 'ipv6 1 ' 'ipv4 2 ip:udp:' 'ipv6 2 ipv6:udp:'; do
    read -r family version layers <<<"$variant"
    choose "$family" "$version"
    check "v$version, $family" sniff traffic
    check '... and tshark decodes it' tshark_agrees "eth:${layers}infiniband" ''
    choose "$family" "$version" --vlan 100 --cm-pcp 6
    check "v$version, $family, tagged" sniff traffic
    check '... and tshark decodes it' tshark_agrees "eth:vlan:${layers}infiniband" '100 6 5'
done

# against OPTIONS: host b has these instead.
against() {
    next_port
    OPTIONS=$1 start_on b "$WORK/server" ibv_rc_pingpong -g 0 -c -n 20 -s 70001 -p "$PORT"
    local pid=$! status=0
    until_true listening b "$PORT" && run_on a ibv_rc_pingpong -g 0 -c -n 20 -s 70001 -p "$PORT" 198.51.100.2 >"$WORK/client" 2>&1 || status=1
    ((status == 0)) || kill "$pid"
    wait "$pid" && ((status == 0)) && lacks server 'invalid data'
}

another_vlan_is_dropped() {
    ! against '--netdev eth0 --raw --vlan 7 --explain' && shows server 'it is on VLAN 0, and we are on 7'
}

both_versions_in_one_chain() {
    TEST_ECHO=1 start_on b "$WORK/server" "$BUILD/tests/verbs_versions" 'echo*'
    until_true shows server '^QP [0-9]+' &&
        TEST_PEER_QP=$(awk '/^QP/ { print $2 }' "$WORK/server") run_on a "$BUILD/tests/verbs_versions" && wait $!
}

lacks_the_capability() {
    ! WITHOUT_NET_RAW=1 run_on a true 2>"$WORK/client" && shows client 'CAP_NET_RAW.*unshare -Urn.*Docker'
}

for version in 1 2; do
    choose ipv4 "$version"
    check "v$version: multicast" multicast 239.1.2.3 198.51.100.2 198.51.100.1
    for verb in write read atomic; do
        check "v$version: ${verb}_bw" perftest "ib_${verb}_bw" -n 300
    done
done
check 'the table lists both versions' prints 'GID\[  3\].*ffff:c633:6401, RoCE v1' run_on a ibv_devinfo -v
check 'a peer on the udp link, whose batches arrive whole' against '--netdev eth0'
check 'a frame of another VLAN is dropped' another_vlan_is_dropped
check 'without CAP_NET_RAW it names the remedies' lacks_the_capability
OPTIONS+=' --vlan 100' check 'both versions in one chain, and their tags' both_versions_in_one_chain
check '--raw alone' fails 2 'add --netdev' run --raw true
check '--vlan alone' fails 2 'add --raw' run --netdev eth0 --vlan 1 true
check '--raw on loopback' fails 125 'needs an Ethernet interface' run --netdev lo --raw true
finish
