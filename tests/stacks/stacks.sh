# shellcheck shell=bash
# What the tests of today's stacks share. STACKS is the directory that scripts/stacks has filled.
# shellcheck source=tests/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

# use_prefix NAME: puts its programs first.
use_prefix() {
    [[ -e ${STACKS-}/$1/.complete ]] || skip "STACKS has no $1: see \`make test-stacks\`"
    PATH=$STACKS/$1/bin:$STACKS/$1/usr/sbin:$PATH
}

# Hosts a and b, whose counters last from one program to the next.
counted_hosts() {
    two_hosts 9000
    use ipv4
    hold_agent a
    hold_agent b
}

# `use`, with --explain. If AS_CARD is set, also as a ConnectX-6 would have it.
use_explained() {
    use "$1"
    OPTIONS+=" --explain${AS_CARD:+ --strict --card connectx6 --memlock unlimited}"
    # The connection manager needs an address that is one of the card's GIDs.
    [[ -z ${AS_CARD-} || $1 != local ]] || ADDRESS=198.51.100.1
}

# receives BYTES COMMAND...: the command succeeds, and the server's device receives that much meanwhile.
receives() {
    local before bytes
    before=$(counter "$SERVER_HOST" port_rcv_data)
    "${@:2}" || return
    bytes=$((4 * ($(counter "$SERVER_HOST" port_rcv_data) - before)))
    echo "the device received $bytes bytes, and needed $1"
    ((bytes >= $1))
}

# is_quiet LOG...: neither --explain nor UCX complains there, except in lines that match EXCUSED.
is_quiet() {
    ls "$@" >/dev/null && ! grep -ahE 'urnic: |UCX +(ERROR|WARN)' "$@" | grep -vE "${EXCUSED:-^$}|a card would refuse a route to 127.0.0.1"
}
