#!/bin/bash
# Stock librdmacm programs, on one host and between two.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need rping ib_send_lat nft rdma
begin "$@"
two_hosts 1500

# A call to a silent host takes 20 s to fail, so it goes on meanwhile, between two other hosts.
two_hosts 1500 c d
on d nft 'add table ip deaf; add chain ip deaf in { type filter hook input priority 0; }; add rule ip deaf in ip daddr 198.51.100.2 drop'
use ipv4
start_on c "$WORK/unanswered" rping -c -C 1 -a "$ADDRESS"
unanswered=$!

synchronous() {
    pair cm rdma_server -s "$ADDRESS" -- rdma_client -s "$ADDRESS" && shows client 'end 0' && shows server 'end 0'
}

perftest_over_cm() {
    next_port
    pair cm "$@" -R -F -n 100 -p "$PORT" -- "$@" -R -F -n 100 -p "$PORT" "$ADDRESS" && shows client "$RESULT_ROW"
}

for where in local local6 ipv4 ipv6; do
    use "$where"
    check "$where: rping" rping_verifies 9001
    check "$where: ucmatose" completes ucmatose 'return status 0' -c 4 -C 20
    check "$where: udaddy" completes udaddy 'return status 0' -c 2 -C 20
    check "$where: rdma_server and rdma_client" synchronous
    check "$where: rstream" completes rstream '^custom +.*[0-9]s' -T v -S 70001 -C 10 -I 5
    check "$where: riostream" completes riostream '^custom +.*[0-9]s' -T v -S 70001 -C 10 -I 5
    [[ $where != *6 ]] || continue
    for verb in send write read atomic; do
        check "$where: ${verb}_lat -R" perftest_over_cm "ib_${verb}_lat"
        check "$where: ${verb}_bw -R" perftest_over_cm "ib_${verb}_bw"
    done
done

use local
check 'local: mckey' multicast 239.1.2.3 198.51.100.1 198.51.100.1
use ipv4
check 'ipv4: mckey, send-only' multicast 239.1.2.3 198.51.100.2 198.51.100.1 -o
check 'ipv6: mckey' multicast ff0e::1:2:3 2001:db8::2 2001:db8::1

refused() {
    ! run_on a rping -c -C 1 -a "$1" >"$WORK/client" 2>&1 && shows client "$2"
}

closed_listener_is_hidden() {
    OPTIONS='' start_on b "$WORK/server" rping -s
    local listener=$!
    until_true prints 'state LISTEN' run_on b rdma resource show cm_id &&
        refused 198.51.100.2 'REJECTED, error 8' && kill "$listener"
}

was_unreachable() { ! wait "$unanswered" && cat "$WORK/unanswered" && shows unanswered 'UNREACHABLE, error -110'; }

hold_agent b
check 'no listener gives REJECTED' refused 198.51.100.2 'REJECTED, error 8'
check 'a listener without --netdev is closed to the network' closed_listener_is_hidden
check 'no route gives ADDR_ERROR' refused 2001:db8:1::1 'ADDR_ERROR, error -101'
check 'an absent host gives ADDR_ERROR' refused 198.51.100.8 'ADDR_ERROR, error -110'
check 'a killed peer on another host gives DISCONNECTED' sees_the_kill
lose 5
check 'rping with 5% loss' rping_verifies 20001
lose 0
use local
check 'a killed peer on this host gives DISCONNECTED' sees_the_kill
check 'another host needs --netdev' refused 198.51.100.2 'urnic: .*--netdev'
check 'a silent host gives UNREACHABLE' was_unreachable
finish
