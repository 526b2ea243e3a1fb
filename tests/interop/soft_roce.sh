#!/bin/bash
# soft_roce.sh ipv4|ipv6|vlan: urnic against the Linux kernel's Soft-RoCE, in a QEMU guest.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need qemu-system-x86_64 busybox cpio depmod nft ib_send_lat
# The first run fetches a kernel, for which the namespace has no network.
[[ ${URNIC_ISOLATED-} ]] || "$TESTS/interop/rxe-guest" --fetch || skip "there is no kernel for the guest"
begin "$@"

ip tuntap add eth0 mode tap || skip "this user cannot open /dev/net/tun"
give_addresses a 1
use "${1/vlan/ipv4}"
SHARE=$WORK/share
mkdir "$SHARE"
cp "$BUILD"/tests/interop_{invalidate,flush} "$SHARE"
"$TESTS/interop/rxe-guest" --tap eth0 --cpus 1 --share "$SHARE" --timeout 580 -- \
    bash -c "$(<"$TESTS/interop/guest.sh")" guest "$SHARE" "$1" "$(mac_of a)" >"$WORK/guest" 2>&1 &
children+=($!)
PATIENCE=120 until_true test -e "$SHARE/ready" || { cat "$WORK/guest"; exit 1; }
hold_agent a
OURS=${ADDRESS%2}1
THEIR_GID=$((GID + 1))
job=0

# Starts a command in the guest. Its output is in $WORK/far.
far() {
    job=$((job + 1))
    echo "echo \$\$ >$job.pid; exec stdbuf -oL ${*@Q}" >"$SHARE/next"
    : >"$SHARE/$job.log"
    ln -sf "$SHARE/$job.log" "$WORK/far"
    mv "$SHARE/next" "$SHARE/$job.sh"
}

# The same for a server on the connection manager, which listens when this returns. An
# early client with several connections would be half refused, and that ends the server.
far_listener() {
    local flag=$((job + 1)).listens
    # shellcheck disable=SC2016 # the guest's shell expands it
    far sh -c '(until rdma resource show cm_id | grep -q "LISTEN.* pid $$ "; do
        kill -0 $$ || exit; sleep 0.05; done; : >"$0") & exec "$@"' "$flag" "$@"
    PATIENCE=$LIMIT until_true test -e "$SHARE/$flag"
}

# kill_far [JOB]: by default, the last one.
kill_far() {
    local victim=${1-$job}
    far sh -c "kill -9 \$(cat $victim.pid)"
    job=$victim far_ends || true
}

far_ends() {
    PATIENCE=$LIMIT until_true test -e "$SHARE/$job.status" && (($(<"$SHARE/$job.status") == 0))
}

# After a failure, shows the guest's side and frees its ports.
far_gives_up() {
    cat "$WORK/far"
    [[ -e $SHARE/$job.status ]] || kill_far
    return 1
}

# Our client is refused until the guest listens.
as_client() {
    local deadline=$((SECONDS + 40))
    until run_client cm "$@"; do
        shows client "Couldn't connect|Unable to init the socket" && ((SECONDS < deadline)) || return
    done
}

# both_ways PATTERN SERVER... -- CLIENT...: in the words, @ is the server's address, % its IPv4
# address, and ^ the GID index of whoever runs them. The client prints PATTERN.
both_ways() {
    local pattern=$1 server=() client=() start=far_listener pid
    shift
    while [[ $1 != -- ]]; do
        server+=("$1")
        shift
    done
    client=("${@:2}")
    local far_server=("${server[@]/#^/$THEIR_GID}") near_client=("${client[@]/#^/$GID}")
    local near_server=("${server[@]/#^/$GID}") far_client=("${client[@]/#^/$THEIR_GID}")

    near_client=("${near_client[@]/#%/198.51.100.2}")
    [[ ${client[*]} != *%* ]] || start=far
    { "$start" "${far_server[@]/#@/$ADDRESS}" && as_client "${near_client[@]/#@/$ADDRESS}" && shows client "$pattern" && far_ends; } ||
        far_gives_up || return

    far_client=("${far_client[@]/#%/198.51.100.1}")
    start_on a "$WORK/server" "${near_server[@]/#@/$OURS}"
    pid=$!
    if [[ $start == far ]]; then until_true listening a "$PORT"; else await_listener a; fi
    far "${far_client[@]/#@/$OURS}"
    { far_ends && shows far "$pattern" && wait "$pid"; } || { kill "$pid"; far_gives_up; }
}

pingpong_both_ways() {
    next_port
    both_ways 'iters in' "$@" -c -n 20 -g ^ -p "$PORT" -- "$@" -c -n 20 -g ^ -p "$PORT" % &&
        lacks server 'invalid data'
}

perftest_both_ways() {
    next_port
    both_ways "$RESULT_ROW" "$@" -F -n 50 -x ^ -p "$PORT" -- "$@" -F -n 50 -x ^ -p "$PORT" %
}

cm_transfers() {
    check "rping$1" both_ways rdma-ping-19 rping -s -V -C 20 -S 9001 -a @ -- rping -c -V -v -C 20 -S 9001 -a @
    check "ucmatose$1" both_ways 'return status 0' ucmatose -c 2 -S 2501 -b @ -- ucmatose -c 2 -S 2501 -s @
    # One datagram each way: they are not sent again, so losses are kept to the connection manager.
    [[ -z $1 ]] || nft insert rule inet lossy in @th,64,8 '{ 100, 101 }' @th,104,24 != 1 accept
    [[ -z $1 ]] || nft insert rule inet lossy out @th,64,8 '{ 100, 101 }' @th,104,24 != 1 accept
    # Linux forgets a SIDR_REP once it is sent, and by then udaddy reads no more requests.
    [[ -z $1 ]] || nft insert rule inet lossy in @th,104,24 1 @th,352,16 0x18 accept
    check "udaddy$1" both_ways 'return status 0' udaddy -S 333 -b @ -- udaddy -S 333 -s @
}

transfers() {
    local verb
    cm_transfers "$1"
    for verb in send write read; do
        check "${verb}_bw$1" perftest_both_ways "ib_${verb}_bw" -s 10001 -t 8
    done
    check "atomic_bw$1" perftest_both_ways ib_atomic_bw -t 8
}

rejected_both_ways() {
    ! run_on a rping -c -a "$ADDRESS" -p 9 >"$WORK/client" 2>&1 && shows client 'REJECTED, error 8' &&
        far rping -c -a "$OURS" -p 9 && ! far_ends && shows far 'REJECTED, error 8'
}

# The server is stopped first. Soft-RoCE may NAK a SEND that reaches a dying process,
# and rping then ends on that completion, before the DREQ comes.
their_death_shows() {
    far rping -s -a "$ADDRESS"
    start_endless_rping
    local caller=$! server_job=$job
    until_true shows client rdma-ping-3
    far sh -c "kill -STOP \$(cat $server_job.pid) && sleep 0.5"
    far_ends
    kill_far "$server_job"
    wait "$caller"
    shows client 'DISCONNECT EVENT'
}

our_death_shows() {
    # shellcheck disable=SC2016 # the inner shell expands it
    start_on a "$WORK/server" sh -c 'echo $$ >"$0"; exec rping -s -a "$1"' "$WORK/pid" "$OURS"
    await_listener a
    far rping -c -v -a "$OURS"
    { until_true shows far rdma-ping-3 && kill -9 "$(<"$WORK/pid")" && until_true shows far 'DISCONNECT EVENT'; } || far_gives_up
}

multicast_both_ways() {
    far mckey -m "$1" -b "$ADDRESS" -C 5
    { until_true shows far 'joined dgid' && run_on a mckey -m "$1" -b "$OURS" -C 5 -s && far_ends; } || far_gives_up || return
    start_on a "$WORK/server" stdbuf -oL mckey -m "$1" -b "$OURS" -C 5
    local receiver=$!
    until_true shows server 'joined dgid' && far mckey -m "$1" -b "$ADDRESS" -C 5 -s -o && wait "$receiver" && far_ends
}

masked_atomic_is_refused() {
    far "$SHARE/interop_invalidate" -s "$ADDRESS"
    { as_client "$SHARE/interop_invalidate" -m "$ADDRESS" && shows client 'masked: remote invalid request' && far_ends; } || far_gives_up
}

# Soft-RoCE's provider has no ibv_wr_flush() before rdma-core 45, so the guest gets the newest.
# It drops a FLUSH that has the right ICRC, so only its own are tried.
their_flush_is_answered() {
    local command=(env "LD_LIBRARY_PATH=$SHARE" "RDMAV_DRIVERS=$SHARE/librxe" "$SHARE/interop_flush") pid
    cp -L "$NEW_RDMA_CORE"/lib/{libibverbs.so.1,libnl-3.so.200,libnl-route-3.so.200,libibverbs/librxe-*.so} "$SHARE" || return
    start_on a "$WORK/server" "$SHARE/interop_flush" -s "$OURS"
    pid=$!
    await_listener a
    far "${command[@]}" -c "$OURS"
    { far_ends && shows far flushed && wait "$pid" && shows server written; } || { kill "$pid"; far_gives_up; }
}

# Nothing but RoCE is tagged here, so only programs that need no TCP can run.
# Without the map, the two classes would have the priorities 1 and 7.
follows_the_egress_map() {
    cp -r "$BUILD"/{bin,lib} "$TESTS/interop/vlan_map.sh" "$SHARE" && far unshare -n bash vlan_map.sh && far_ends &&
        cp "$SHARE/vlan.pcapng" "$WORK/capture" || far_gives_up || return
    [[ $(decoded 'ip.dsfield == 32' vlan.priority) == 3 && $(decoded 'ip.dsfield == 240' vlan.priority) == 0 ]]
}

if [[ $1 == vlan ]]; then
    ip neighbour replace 198.51.100.2 lladdr "$(<"$SHARE/mac")" dev eth0
    OPTIONS+=' --raw --vlan 100'
    cm_transfers ', tagged'
    check "the priority follows the host's VLAN interface" follows_the_egress_map
    : >"$SHARE/stop"
    finish
fi

check rc_pingpong pingpong_both_ways ibv_rc_pingpong -s 5001
transfers ''
check 'a rejection shows on both sides' rejected_both_ways
check "the guest's killed process gives DISCONNECTED" their_death_shows
check 'our killed process gives DISCONNECTED' our_death_shows
if [[ $1 == ipv4 ]]; then
    check uc_pingpong pingpong_both_ways ibv_uc_pingpong -s 5001
    check ud_pingpong pingpong_both_ways ibv_ud_pingpong -s 501
    check srq_pingpong pingpong_both_ways ibv_srq_pingpong -q 4 -r 32
    for verb in send write read atomic; do
        check "${verb}_lat" perftest_both_ways "ib_${verb}_lat"
    done
    check multicast multicast_both_ways 239.1.2.3
    check 'send with invalidate' both_ways sent "$SHARE/interop_invalidate" -s @ -- "$SHARE/interop_invalidate" -c @
    [[ -z ${NEW_RDMA_CORE-} ]] || check "the guest's flush" their_flush_is_answered
    check 'a masked atomic gets a clean error' masked_atomic_is_refused
fi
lose 1
transfers ', 1% loss'
check 'packets were lost' sh -c "nft list ruleset | grep 'counter packets [1-9]'"
: >"$SHARE/stop"
finish
