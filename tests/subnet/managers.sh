#!/bin/bash
# A lab with no subnet manager, and then the user's own: events, partitions, several paths, and a standby.
# shellcheck source=tests/subnet/lib.sh
source "$(dirname "$0")/lib.sh"
need ibv_asyncwatch
enter_subnet --hosts 6 --topology leaf-spine:2,2 --no-sm

# manage HOST OPTION...: starts an OpenSM, whose pid is then in $WORK/smHOST/pid.
manage() {
    local home=$WORK/sm$1
    mkdir -p "$home"
    printf '%s\n' 'lmc 1' 'sminfo_polling_timeout 200' 'polling_retry_number 10' 'force_log_flush TRUE' >"$home/conf"
    OSM_CACHE_DIR=$home OSM_TMP_DIR=$home urnic on "$1" -- opensm -F "$home/conf" -f "$home/log" -P "$WORK/partitions" \
        "${@:2}" >"$home/out" 2>&1 &
    echo $! >"$home/pid"
}

nothing_passes_yet() {
    is_in_state 4 INIT && (($(lid 4) == 0)) && prints '"node6 urnic0"' ibnetdiscover &&
        exits 255 timeout "$LIMIT" rping -c -a node2 && shows client 'Resource temporarily unavailable' &&
        is_refused 1 2 ''
}

comes_up() {
    local event
    echo 'Default=0x7fff, ipoib: ALL=full;' >"$WORK/partitions"
    start 5 events ibv_asyncwatch
    until_true shows events 'async event FD' && manage 1 --priority 5 && until_true shows sm1/log 'SUBNET UP' || return
    for event in LID_CHANGE SM_CHANGE CLIENT_REREGISTER PORT_ACTIVE; do
        until_true shows events "IBV_EVENT_$event" || return
    done
    is_in_state 4 ACTIVE && (($(port 4 lid_mask_count) == 1 && $(port 4 sm_lid) == $(lid 1))) && pings 2 node6
}

a_datagram_says_how_it_came() {
    transfers 2 4 'ud=1 bits=1 sl=3 grh=1' && shows server 'datagram: 4096 bytes, from path bits 1 to 1, SL 3, GRH 1' &&
        transfers 2 4 ud=1 && shows server 'from path bits 0 to 0, SL 0, GRH 0'
}

# The path bits that lead from one host to another over spine1. The other value leads over spine2.
bits_over_spine1() {
    ibtracert "$(lid "$1")" "$(lid "$2")" >"$WORK/way" || return
    if shows way spine1; then echo 0; else echo 1; fi
}

# The manager is stopped, so nothing but the alternate path can help.
migrates() {
    local there back manager status
    manager=$(<"$WORK/sm1/pid") && there=$(bits_over_spine1 2 5) && back=$(bits_over_spine1 5 2) || return
    start_peers 2 5 "bits=$there alt=$((1 - there)) timeout=12" "bits=$back alt=$((1 - back))"
    until_true shows client "^armed, with path bits $there" && until_true shows server '^armed' && kill -STOP "$manager" &&
        urnic fault switch-down spine1 && goes_on && stop_peers
    status=$?
    kill -CONT "$manager"
    ((status == 0)) && shows client 'event: path migrated' && shows server 'event: path migrated' &&
        shows client "^migrated, with path bits $((1 - there))" && shows server "^migrated, with path bits $((1 - back))" || return
    # The later checks need the subnet whole, if with one spine.
    until_true all_are_routed
}

all_are_routed() {
    local leaf
    for leaf in leaf1 leaf2; do
        ibroute "$(switch_lid "$leaf")" >"$WORK/way" && shows way 'valid lids' && lacks way '^0x[0-9a-f]+ 004 ' || return
    done
}

has_pkey() { [[ $(port "$1" "pkeys/$2") == "$3" ]]; }
refusals() { port "$1" counters/port_rcv_constraint_errors; }

partitions_part() {
    printf '%s\n' 'Default=0x7fff: ALL=limited, SELF=full;' \
        'red=0x11, indx0: 0x0255520000000002=full, 0x0255520000000004=full;' \
        'blue=0x22, indx0: 0x0255520000000003=full, 0x0255520000000005=limited, 0x0255520000000006=limited;' >"$WORK/partitions"
    kill -HUP "$(<"$WORK/sm1/pid")"
    until_true shows events PKEY_CHANGE && until_true has_pkey 2 0 0x8011 && until_true has_pkey 4 0 0x8011 &&
        until_true has_pkey 3 0 0x8022 && until_true has_pkey 5 0 0x0022 && until_true has_pkey 6 0 0x0022 &&
        pings 2 node4 && pings 5 node3 && transfers 3 6 ''
}

other_groups_are_refused() {
    (($(refusals 3) == 0)) && is_refused 2 3 '' && (($(refusals 3) > 0)) && until_true shows sm1/log 'num:257 ' &&
        (($(smpquery portinfo "$(lid 3)" | value PkeyViolations) == $(refusals 3))) &&
        ! prints . urnic on 2 -- timeout "$LIMIT" rping -c -a node3 && shows client ROUTE_ERROR
}

limited_members_are_refused() { (($(refusals 6) == 0)) && is_refused 5 6 '' && (($(refusals 6) > 0)); }

# Both ports are in the default partition and in red, but the two QPs are not.
a_qp_keeps_to_its_partition() {
    has_pkey 4 1 0x7fff && (($(refusals 4) == 0)) && is_refused 2 4 pkey=0 pkey=1 && (($(refusals 4) > 0))
}

why_names_the_keys() {
    start_peers 5 6 timeout=0
    until_true why_says 'has the P_Key 0x0022, and its peer has 0x0022: both are limited members'
    local status=$?
    kill "$peer_a" "$peer_b"
    return "$status"
}

why_says() { urnic why | tr -s '\n ' ' ' >"$WORK/why"; shows why "$1"; }

follows() { (($(port "$1" sm_lid) == $(lid "$2"))); }

a_standby_takes_over() {
    manage 4 --priority 1
    until_true prints SMINFO_STANDBY sminfo "$(lid 4)" && until_true shows sm1/log 'num:144 ' || return
    start_peers 3 6 ''
    : >"$WORK/events"
    goes_on && kill -9 "$(<"$WORK/sm1/pid")" && until_true shows sm4/log 'SUBNET UP' && follows 1 4 && follows 5 4 &&
        until_true shows events SM_CHANGE && goes_on && stop_peers && pings 5 node3
}

check 'without a manager the ports stay in INIT' nothing_passes_yet
check "the user's OpenSM brings them up, and programs hear of it" comes_up
check 'a datagram has its LIDs, its SL and its GRH' a_datagram_says_how_it_came
check 'a QP migrates to its alternate path' migrates
check 'a partitions file makes two groups' partitions_part
check 'which cannot reach each other' other_groups_are_refused
check 'nor can two limited members' limited_members_are_refused
check 'and urnic why says so' why_names_the_keys
check "a QP takes only its own partition's packets" a_qp_keeps_to_its_partition
check 'a standby takes over from a killed manager' a_standby_takes_over
finish
