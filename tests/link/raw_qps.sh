#!/bin/bash
# Raw packet QPs: our own tests, what tshark makes of their frames, and perftest's.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need tshark raw_ethernet_bw
begin "$@"
two_hosts 1500
use ipv4
OPTIONS+=' --raw'
A=$(mac_of a) B=$(mac_of b)

# One test changes the interface's MTU.
behaviour() { CAPABILITY=net_admin TEST_MAC=$A LEAKS=1 run_on a "$BUILD/tests/verbs_raw"; }

# The test sends 60,000 bytes from port 1000 over each IP version, in segments of 1,400.
tshark_accepts_the_segments() {
    local checked=(-o ip.check_checksum:TRUE -o tcp.check_checksum:TRUE) version
    for version in ip ipv6; do
        local stream="$version && tcp.srcport == 1000"
        [[ $(decoded "$stream" frame.number | wc -w) == 43 && $(decoded "$stream" tcp.len) == '1200 1400' ]] &&
            [[ $(decoded "$stream" tcp.checksum.status "${checked[@]}") == 1 ]] &&
            [[ -z $(decoded "$stream && tcp.analysis.flags" frame.number) ]] || return
    done
    [[ $(decoded 'tcp.srcport == 1000' ip.checksum.status "${checked[@]}") == 1 ]]
}

own_frames_stay_off_the_wire() { [[ -z $(decoded "eth.dst == $A && udp.srcport == 3000" frame.number) ]]; }

bandwidth() {
    start_on b "$WORK/server" raw_ethernet_bw --server -F -B "$B" -E "$A" -s 1000 -D 3
    local pid=$!
    run_on a raw_ethernet_bw --client -F -B "$A" -E "$B" -s 1000 -D 4 >"$WORK/client" 2>&1 && wait "$pid" &&
        shows client '^ *1000 +[1-9][0-9]{3,} ' && shows server '^ *1000 +[1-9][0-9]{2,} '
}

latency() {
    start_on b "$WORK/server" stdbuf -oL raw_ethernet_lat --server -F -B "$B" -E "$A" -n 200
    local pid=$!
    until_true shows server '#bytes' && sleep 0.5 && run_on a raw_ethernet_lat --client -F -B "$A" -E "$B" -n 200 >"$WORK/client" 2>&1 &&
        wait "$pid" && shows client "$RESULT_ROW"
}

check behaviour sniff behaviour
check 'tshark accepts the TSO segments' tshark_accepts_the_segments
check 'a frame to our own MAC stays off the wire' own_frames_stay_off_the_wire
check raw_ethernet_bw bandwidth
check raw_ethernet_lat latency
finish
