#!/bin/bash
# patience.sh host|lab|gdb: a peer that is busy or stopped costs no retry, and one that cannot answer still does.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
SUBJECT=$BUILD/tests/jobs_patience

# scene NAME [PEER-COMMAND]...
scene() { run_on a "$SUBJECT" "$@"; }

on_one_host() {
    local name OPTIONS
    for OPTIONS in '' --hostile=3 '--fault duplicate=1%'; do
        for name in crowd stopped stopped-midway deaf; do
            check "$name${OPTIONS:+ with $OPTIONS}" scene "$name"
        done
    done
    OPTIONS=''
    check 'stopped, with a capture at the peer alone' scene stopped-midway env "URNIC_CAPTURE=$WORK/capture"
    MISHAP='kill -9 $PEER' check 'a stopped peer that is killed' scene mishap
    OPTIONS='--fault loss=100%@read' check 'injected loss' scene lost
}

across() { timeout "$LIMIT" "$SUBJECT" "$1" urnic on "${2:-node2}" --; }

# ends_with COMMAND [HOST]: the requests to a stopped peer fail after that.
ends_with() { MISHAP=$1 PAUSE=0.1 across mishap "${@:2}" && urnic fault heal; }

in_a_lab() {
    check crowd across crowd
    PAUSE=1.5 check stopped across stopped
    check 'a QP that does not answer' across deaf
    check 'a stopped peer that is killed' ends_with 'kill -9 $PEER'
    check 'a cut link' ends_with 'urnic fault link-down node2'
    check 'a partition' ends_with 'urnic fault partition node1 node2'
    check 'a port that is down' ends_with 'urnic fault port-down --host node3 &' node3
    check 'a firewall' ends_with 'urnic on node4 -- nft "add table ip t; add chain ip t c { type filter hook input priority 0; policy drop; }"' node4
    URNIC_FAULT=loss=100%@read check 'injected loss' across lost
    urnic fault link node2 rate=2g
    check 'stopped midway, on a link with a rate' across stopped-midway
}

# Between two plain hosts nobody speaks for a stopped process, so only its own threads can answer.
debugs() {
    local -x AT_BREAKPOINT=$WORK/stopped
    CAPABILITY=sys_admin,+sys_ptrace scene debugged nsenter -t "${host_pid[b]}" -n gdb -q -nx -batch -ix "$TESTS/../packaging/urnic.gdb" \
        -ex 'break place_for_a_breakpoint' -ex run "$@" \
        -ex 'shell touch "$AT_BREAKPOINT"; while [ -e "$AT_BREAKPOINT" ]; do sleep 0.05; done' -ex kill --args
}

case $1 in
    host)
        begin_anywhere "$@"
        on_one_host
        ;;
    lab)
        need ip nft
        begin_as_typed
        [[ -e /dev/.lab ]] || { timeout -k 2 300 urnic lab --hosts 4 -- "$BASH" "$0" lab; exit; }
        in_a_lab
        ;;
    gdb)
        need gdb
        begin "$@"
        two_hosts 1500
        use ipv4
        check 'the card answers at a breakpoint' debugs
        ;;
esac
finish
