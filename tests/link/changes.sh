#!/bin/bash
# Runs the tests of changing addresses, and of what Linux's connection manager refuses, on a host with an eth0.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
begin "$@"
two_hosts 1500
ip address add fe80::1/64 dev eth0 nodad
on b ip address add fe80::2/64 dev eth0 nodad
ip address add 198.18.7.1/32 dev lo

OPTIONS='--netdev eth0' check 'refusals of rdma_cm' run_on a "$BUILD/tests/strict_cm"
for OPTIONS in '' '--netdev eth0'; do
    CAPABILITY=net_admin check "changes, with the options '$OPTIONS'" run_on a "$BUILD/tests/link_changes"
done
finish
