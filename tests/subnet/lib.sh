# shellcheck shell=bash
# What the tests of an InfiniBand lab share.
# shellcheck source=tests/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"
PATH=$PATH:/usr/sbin:/sbin
need opensm ibnetdiscover rping
begin_as_typed

# enter_subnet OPTION...: runs this script again in such a lab.
enter_subnet() {
    [[ ! -e /dev/.lab ]] || return 0
    timeout -k 2 400 urnic lab --link-layer infiniband "$@" -- "$BASH" "$0"
    exit
}

# start HOST LOG PROGRAM...: in the background, as $!.
start() {
    : >"$WORK/$2"
    urnic on "$1" -- timeout "$LIMIT" stdbuf -oL "${@:3}" >"$WORK/$2" 2>&1 &
}

# port HOST FILE [DEVICE]
port() { urnic on "$1" -- cat "/sys/class/infiniband/urnic${3:-0}/ports/1/$2"; }
lid() { echo $(($(port "$1" lid "${2:-0}"))); }
is_in_state() { [[ $(port "$1" state "${3:-0}") == *$2 ]]; }
switch_lid() { ibswitches | sed -n "s/.*\"$1\".* lid \([0-9]*\) .*/\1/p"; }

# value NAME: a field of what smpquery or perfquery has printed.
value() { sed -n "s/^$1:\.*//p"; }

# pings FROM TO [RPING-OPTION]...: checked data crosses. TO may name a rail or a function.
pings() {
    next_port
    start "${2%-*}" server rping -s -V -C 3 -S 60000 -p "$PORT"
    urnic wait --port "$PORT" && urnic on "$1" -- timeout "$LIMIT" rping -c -V -C 3 -S 60000 -p "$PORT" -a "$2" "${@:3}" && wait $!
}

# start_peers A B OPTIONS [B-OPTIONS]: see peer.c. Their logs are client and server.
start_peers() {
    rm -rf "$WORK/meeting"
    mkdir "$WORK/meeting"
    # shellcheck disable=SC2086 # each is a list of words
    start "$2" server "$BUILD/tests/subnet_peer" "$WORK/meeting" b a ${4:-$3}
    peer_b=$!
    # shellcheck disable=SC2086
    start "$1" client "$BUILD/tests/subnet_peer" "$WORK/meeting" a b $3
    peer_a=$!
}

stop_peers() { touch "$WORK/meeting/stop" && wait "$peer_a" && wait "$peer_b"; }
transfers() { start_peers "$@" && stop_peers; }

# The transfer that is running makes some more rounds.
goes_on() {
    local round
    until_true shows client '^round 1$' || return
    round=$(grep -c '^round' "$WORK/client")
    until_true shows client "^(round $((round + 3))|failed.*)$" && lacks client failed
}

# is_refused A B OPTIONS [B-OPTIONS]: the request never arrives.
is_refused() {
    start_peers "$1" "$2" "timeout=8 $3" "${4:-$3}"
    wait "$peer_a"
    kill "$peer_b"
    shows client 'failed: transport retry counter exceeded'
}
