#!/bin/bash
# run_on_link.sh local|udp|udp-admin|infiniband|alone|hostile PROGRAM: runs a behaviour test with its traffic on that link.
# "alone" is the local link, with an agent that serves nobody else. "hostile" is that with --hostile and --check.
# "udp-admin" lets the test change its own loopback.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/lib.sh"

if [[ $1 == local ]]; then begin_anywhere "$@"; else begin "$@"; fi
case $1 in
    udp) OPTIONS='--netdev lo' ;;
    udp-admin) OPTIONS='--netdev lo' CAPABILITY=net_admin ;;
    infiniband) OPTIONS='--link-layer infiniband --devices 2' ;;
    hostile) OPTIONS='--hostile=3 --check' ;;
esac
TEST_URNIC=$URNIC TEST_LINK=${1%-admin} LIMIT=240 LEAKS=1 run_on a "${@:2}"
