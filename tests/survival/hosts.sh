#!/bin/bash
# Hosts that forbid system calls, lack GSO, or lose their interface.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need rping ibv_asyncwatch
if [[ -z ${URNIC_ISOLATED-} ]]; then
    # All of this script, the agents too.
    [[ ${FORBIDDEN-} ]] || FORBIDDEN=1 exec "$BUILD/tests/survival_forbid" "$0"
fi
begin "$@"
two_hosts 1500

for where in local ipv4; do
    use "$where"
    check "under seccomp, $where: rping" rping_verifies 9001
    check "under seccomp, $where: a killed peer gives DISCONNECTED" sees_the_kill
done

without_gso() {
    # shellcheck disable=SC2016 # the inner shell expands it
    pingpong sh -c 'LD_PRELOAD=$LD_PRELOAD:$0 exec ibv_rc_pingpong "$@"' "$BUILD/tests/libno_gso.so" -c -s 30001 -n 20 &&
        [[ $(grep -c 'refused GSO' "$WORK/client") == 1 ]]
}

pings() { (($(grep -c rdma-ping "$WORK/client") > $1)); }

# The connection's retries last 4 s.
interface_comes_back() {
    start_on a "$WORK/events" stdbuf -oL ibv_asyncwatch
    local watcher=$!
    start_on b "$WORK/server" rping -s -V
    local listener=$!
    until_true shows events 'async event FD' && await_listener b || return
    start_on a "$WORK/client" stdbuf -oL rping -c -V -v -a "$ADDRESS"
    local caller=$!
    until_true pings 3 && ip link set eth0 down && until_true shows events 'IBV_EVENT_PORT_ERR.*port 1' && ip link set eth0 up &&
        until_true shows events IBV_EVENT_PORT_ACTIVE && until_true shows events IBV_EVENT_GID_CHANGE &&
        until_true pings $(($(grep -c rdma-ping "$WORK/client") + 3)) && lacks client mismatch
    local status=$?
    kill "$watcher" "$caller" "$listener"
    wait "$watcher" "$caller" "$listener"
    return "$status"
}

# As at a breakpoint, with `urnic stat --watch` open: more requests come than its socket can hold.
stopped_process_keeps_its_faults() {
    # shellcheck disable=SC2016 # the inner shell expands it
    start_on a "$WORK/client" sh -c 'echo $$ >"$0"; exec stdbuf -oL ibv_asyncwatch' "$WORK/pid"
    local watcher=$!
    until_true shows client 'async event FD' || return
    local pid status=0
    pid=$(<"$WORK/pid")
    kill -STOP "$pid"
    until_true grep -q '^State:.T' "/proc/$pid/status" && seq 250 | xargs -P 80 -I{} "$URNIC" stat >/dev/null &&
        ip address add 198.51.100.77/24 dev eth0 || status=1
    "$URNIC" fault fatal --pid "$pid" 2>/dev/null
    seq 250 | xargs -P 80 -I{} "$URNIC" fault port-up 2>"$WORK/server"
    shows server 'too many faults waiting' || status=1
    kill -CONT "$pid"
    until_true shows client IBV_EVENT_DEVICE_FATAL && shows client IBV_EVENT_GID_CHANGE || status=1
    kill "$watcher"
    wait "$watcher"
    ip address delete 198.51.100.77/24 dev eth0
    return "$status"
}

check 'without GSO' without_gso
check 'a stopped process misses no fault silently' stopped_process_keeps_its_faults
check 'an interface goes down and comes back' interface_comes_back
OPTIONS+=' --raw' check '... and on the ethernet link' interface_comes_back
finish
